import { PackedMap } from "../base/packed-map.js";
import { splitKey } from "./route-key.js";

/** Which prefixes of a request's path are worth looking up on a host. It does not narrow until the host's last path goes. */
export interface HostPaths {
  readonly longest: number;
  /** `bitOf` each path's length. */
  readonly lengths: number;
}

/** Thirty bits, so that V8 holds them as a small integer. */
export const bitOf = (length: number): number => 1 << (length % 30);

const NO_PATHS: HostPaths = { longest: 0, lengths: 0 };
const [COUNT_AT, LENGTHS_AT, LONGEST_AT] = [0, 4, 8];
const NEW_RECORD = Buffer.alloc(10);

/** What is known of each host's routes that have a path, packed or not. */
export class PathLengths {
  private readonly records = new PackedMap();
  /** The hosts in use. Only a host that has a route gets here. */
  private readonly recent = new Map<string, HostPaths>();

  get isEmpty(): boolean {
    return this.records.size === 0;
  }

  /** Undefined unless `remember` has been called. */
  recall(host: string): HostPaths | undefined {
    return this.recent.get(host);
  }

  read(host: string): HostPaths {
    const record = this.records.get(host);
    return record ? { longest: record.readUInt16LE(LONGEST_AT), lengths: record.readInt32LE(LENGTHS_AT) } : NO_PATHS;
  }

  remember(host: string, paths: HostPaths): void {
    this.recent.set(host, paths);
  }

  forgetRecent(): void {
    this.recent.clear();
  }

  /** A route has come, or gone. */
  count(key: string, step: 1 | -1): void {
    const [host, path] = splitKey(key);
    this.recent.delete(host);
    if (path === "") return;
    if (!this.records.has(host)) this.records.set(host, NEW_RECORD);
    const record = this.records.get(host) as Buffer;
    const count = record.readUInt32LE(COUNT_AT) + step;
    if (count === 0) return void this.records.delete(host);
    record.writeUInt32LE(count, COUNT_AT);
    record.writeInt32LE(record.readInt32LE(LENGTHS_AT) | bitOf(path.length), LENGTHS_AT);
    record.writeUInt16LE(Math.max(record.readUInt16LE(LONGEST_AT), path.length), LONGEST_AT);
  }

  clear(): void {
    this.records.clear();
    this.recent.clear();
  }
}
