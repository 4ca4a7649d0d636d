import { closeSync, fsyncSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { codeOf, Failure } from "../ipc/failure.js";
import { type Announcement, BadMessage, readAnnouncement, uriOf } from "../registry/announcement.js";
import type { Log } from "./log.js";
import { isFormat, parseJson, setAside } from "./stored-format.js";

const FORMAT = { format: "router2g-routes", version: 2 };

/** Reads one route and one target, as they are given to `route add`. Throws `BadMessage`. */
export function staticAnnouncement(uri: unknown, target: unknown): Announcement {
  const { host, port, tls, serverName, protocol } = (target ?? {}) as Record<string, unknown>;
  const location = tls ? { tls_port: port, server_cert_domain_san: serverName } : { port };
  return readAnnouncement({ uris: [uri], host, protocol, ...location }, 1);
}

/** The file that holds the routes of `route add`. */
export class AddedRoutes {
  private readonly file: string;
  private entries: Announcement[] = [];

  constructor(stateDir: string) {
    this.file = join(stateDir, "routes.json");
  }

  get all(): readonly Announcement[] {
    return this.entries;
  }

  load(log: Log): void {
    let text: string;
    try {
      text = readFileSync(this.file, "utf8");
    } catch (error) {
      if (codeOf(error) === "ENOENT") return;
      throw new Failure(`cannot read ${this.file}: ${codeOf(error)}\nLet the router's user read it, or move it away.`);
    }
    const entries = this.parse(text.replace(/^\ufeff/, ""));
    if (entries) this.entries = entries;
    else setAside(this.file, log);
  }

  /** Returns once the disk has them. If it throws, nothing has changed. */
  save(entries: Announcement[]): void {
    const routes = entries.map(({ routes: [route], registration: { endpoint } }) => ({
      uri: uriOf(route),
      host: endpoint.host,
      port: endpoint.port,
      tls: endpoint.tls && true,
      server_name: endpoint.tls?.serverName,
      protocol: endpoint.protocol,
    }));
    // A release that knows only version 1 would speak plain HTTP/1.1 to these. It may go on reading any other file.
    const version = routes.some(({ tls, protocol }) => tls || protocol) ? FORMAT.version : 1;
    const draft = `${this.file}.new`;
    try {
      writeFileSync(draft, JSON.stringify({ ...FORMAT, version, routes }, null, 2) + "\n", { mode: 0o600 });
      sync(draft);
      renameSync(draft, this.file);
    } catch (error) {
      discard(draft);
      throw new Failure(
        `cannot write ${this.file}: ${codeOf(error)}\nNothing was changed. Check the disk's space and permissions.`,
      );
    }
    this.entries = entries;
    try {
      sync(dirname(this.file));
    } catch {
      // Some file systems cannot sync a directory, and the new file is in place either way.
    }
  }

  private parse(text: string): Announcement[] | null {
    const stored = parseJson(text);
    if (!isFormat(stored, FORMAT, this.file)) return null;
    const { routes } = stored as { routes: unknown };
    if (!Array.isArray(routes)) return null;
    try {
      return routes.map((entry: Record<string, unknown> | null) =>
        staticAnnouncement(entry?.uri, { ...entry, serverName: entry?.server_name }),
      );
    } catch (error) {
      if (error instanceof BadMessage) return null;
      throw error;
    }
  }
}

function sync(path: string): void {
  const fd = openSync(path, "r");
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

function discard(draft: string): void {
  try {
    rmSync(draft, { force: true });
  } catch {
    // The error that led here is the one to report.
  }
}
