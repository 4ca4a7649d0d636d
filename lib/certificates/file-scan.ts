import { statSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";

/** A master that reads must go on answering health checks. */
const TURN_MS = 5;
/** A write this soon after the last may leave a file's times as they were. Some file systems keep whole seconds. */
const TIME_GRAIN_MS = { fine: 20, coarse: 2000 };

/** The first letter of a stamp. */
export const enum Kind {
  File = "f",
  Folder = "d",
  Missing = "x",
  /** A pipe or a device. */
  Special = "s",
}

let unsureStamps = 0;

/** Changes when what a path leads to does, also by a link that is swapped on the way. */
export function stampOf(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return Kind.Missing;
    if (!stats.isFile() && !stats.isDirectory()) return Kind.Special;
    const { ino, size, mtimeMs, ctimeMs } = stats;
    const isUnsure = Math.abs(Date.now() - ctimeMs) < TIME_GRAIN_MS[ctimeMs % 1000 === 0 ? "coarse" : "fine"];
    return [
      stats.isFile() ? Kind.File : Kind.Folder,
      ino,
      size,
      mtimeMs,
      ctimeMs,
      isUnsure ? ++unsureStamps : 0,
    ].join();
  } catch {
    return Kind.Missing;
  }
}

/** One pass over some files. It reuses what the last pass made of those that have not changed. */
export class FileScan {
  /** Of every path that it has looked at, taken before the path was read. */
  readonly stamps = new Map<string, string>();
  private readonly results = new Map<string, { version: string; value: unknown }>();
  private earlier: FileScan["results"] | undefined;
  private turnEndsAt = 0;

  constructor(last?: FileScan) {
    this.earlier = last?.results;
  }

  stamp(path: string): string {
    let stamp = this.stamps.get(path);
    if (stamp === undefined) this.stamps.set(path, (stamp = stampOf(path)));
    return stamp;
  }

  is(path: string, kind: Kind): boolean {
    return this.stamp(path).startsWith(kind);
  }

  /** `version` must hold all that `make` depends on. A failure is not remembered, since it may pass. */
  reuse<Value>(key: string, version: string, make: () => Value): Value {
    const known = this.earlier?.get(key);
    const result = known?.version === version ? known : { version, value: make() };
    this.results.set(key, result);
    return result.value as Value;
  }

  get isTurnOver(): boolean {
    return performance.now() > this.turnEndsAt;
  }

  async nextTurn(): Promise<void> {
    await nextTurn();
    this.turnEndsAt = performance.now() + TURN_MS;
  }

  end(): void {
    this.earlier = undefined;
  }

  sawSameAs({ stamps }: FileScan): boolean {
    return stamps.size === this.stamps.size && [...stamps].every(([path, stamp]) => this.stamps.get(path) === stamp);
  }
}
