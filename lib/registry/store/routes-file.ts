import { readFileSync } from "node:fs";
import { join } from "node:path";
import { diskAdvice } from "../../base/disk-advice.js";
import { codeOf, OperatorError, UsageError } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import type { Log } from "../../base/log.js";
import { replaceFile } from "../../base/replace-file.js";
import type { RouteTarget } from "../../config/router-settings.js";
import { readRoute, staticAnnouncement, uriOf } from "../announcement.js";
import { type Declaration, withTargets } from "../declared-route.js";
import { isFormat, setAside } from "./stored-format.js";

const FORMAT = { format: "router2g-routes", version: 4 };

/** How a route stands with the other routers. */
export interface Sharing {
  /** The cluster that has the route, and the least version of its record that is not older than this copy. */
  cluster?: string;
  version?: number;
  /** When each key of `state` was changed on this router alone, in milliseconds since 1970. */
  unsent?: Record<string, number>;
}

export interface StoredRoute extends Declaration {
  uri: string;
  sharing?: Sharing;
}

type Row = Record<string, unknown> | null;

/** `routes.json`. Reading never rewrites it, since the master of an earlier release may have to go on with it. */
export class RoutesFile {
  private readonly file: string;

  constructor(stateDir: string) {
    this.file = join(stateDir, "routes.json");
  }

  /** Returns once the disk has them. If it throws, nothing has changed. */
  write(stored: StoredRoute[]): void {
    const routes = stored.map(({ uri, entry, state, sharing }) => ({ uri: uriOf(uri), entry, state, sharing }));
    try {
      replaceFile(this.file, JSON.stringify({ ...FORMAT, routes }, null, 2) + "\n");
    } catch (error) {
      throw new OperatorError(`cannot write ${this.file}: ${codeOf(error)}\nNothing was changed. ${diskAdvice(error)}`);
    }
  }

  /** Null if it is missing or damaged. With `log`, a damaged one is set aside. */
  read(log: Log | null, outcome?: string): StoredRoute[] | null {
    let text: string;
    try {
      text = readFileSync(this.file, "utf8");
    } catch (error) {
      if (codeOf(error) === "ENOENT") return null;
      throw new OperatorError(
        `cannot read ${this.file}: ${codeOf(error)}\nLet the router's user read it, or move it away.`,
      );
    }
    const routes = this.parse(text.replace(/^\ufeff/, ""));
    if (!routes && log) setAside(this.file, log, outcome);
    return routes;
  }

  private parse(text: string): StoredRoute[] | null {
    const stored = parseJson(text);
    if (!isFormat(stored, FORMAT, this.file)) return null;
    const { routes, version } = stored as { routes: unknown; version: number };
    if (!Array.isArray(routes)) return null;
    try {
      return version < 4 ? fromTargetRows(routes as Row[]) : (routes as Row[]).map(readRow);
    } catch (error) {
      if (error instanceof UsageError) return null;
      throw error;
    }
  }
}

function readRow(row: Row): StoredRoute {
  const { uri, entry, state = {}, sharing } = row ?? {};
  const areObjects = [entry, state, sharing ?? {}].every((it) => typeof it === "object" && it && !Array.isArray(it));
  if (!areObjects) throw new UsageError("a route is not an object");
  return { uri: readRoute(uri, true), entry, state, sharing } as StoredRoute;
}

/** Versions 1 to 3 have a row for each target. */
function fromTargetRows(rows: Row[]): StoredRoute[] {
  const byUri = new Map<string, Map<string, RouteTarget>>();
  for (const row of rows) {
    const { routes, registration } = staticAnnouncement(row?.uri, { ...row, serverName: row?.server_name });
    const { host, port, tls, protocol } = registration.endpoint;
    const target = { host, port, tls: tls !== undefined, serverName: tls?.serverName, protocol };
    byUri.set(routes[0], (byUri.get(routes[0]) ?? new Map<string, RouteTarget>()).set(registration.address, target));
  }
  return Array.from(byUri, ([uri, targets]) => ({ uri, ...withTargets(null, [...targets.values()]) }));
}
