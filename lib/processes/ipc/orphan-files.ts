// A worker whose master has died has no channel to the next one, so the two exchange files in the state directory.
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Close the WebSockets between a route and an address by `endsAt`, on the scale of `monotonicNow`. */
export interface OrphanOrder {
  /** New for each time that the address is retired. */
  id: string;
  route: string;
  address: string;
  endsAt: number;
}

interface Contents {
  orders: OrphanOrder[];
  /** By the id of an order, the requests and WebSockets that are left. */
  counts: Record<string, number>;
}

export class OrphanFiles {
  private readonly directory: string;

  constructor(stateDir: string) {
    this.directory = join(stateDir, "orphans");
  }

  read<Kind extends keyof Contents>(pid: number, kind: Kind): Contents[Kind] | null {
    try {
      return JSON.parse(readFileSync(join(this.directory, `${pid}.${kind}`), "utf8")) as Contents[Kind];
    } catch {
      return null;
    }
  }

  /** False if the disk refuses it. The master then waits, as it does for a worker of an earlier release. */
  write<Kind extends keyof Contents>(pid: number, kind: Kind, contents: Contents[Kind]): boolean {
    const file = join(this.directory, `${pid}.${kind}`);
    try {
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      writeFileSync(`${file}.new`, JSON.stringify(contents), { mode: 0o600 });
      renameSync(`${file}.new`, file);
      return true;
    } catch {
      return false;
    }
  }

  removeWhere(isOver: (pid: number) => boolean): void {
    try {
      for (const name of readdirSync(this.directory)) if (isOver(parseInt(name))) rmSync(join(this.directory, name));
    } catch {
      // Most routers never have the directory.
    }
  }
}
