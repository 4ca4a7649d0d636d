import { readFileSync } from "node:fs";
import { join } from "node:path";
import { diskAdvice } from "../../base/disk-advice.js";
import { codeOf, OperatorError } from "../../base/errors.js";
import { parseJson } from "../../base/json.js";
import { replaceFile } from "../../base/replace-file.js";
import type { Log } from "../../base/log.js";
import { type Announcement, BadMessage, staticAnnouncement, uriOf } from "../announcement.js";
import { isFormat, setAside } from "./stored-format.js";

const FORMAT = { format: "router2g-routes", version: 3 };

/** The file that holds the routes of `route add`. */
export class AddedRoutes {
  /** False while another master writes the file. */
  isWritable = true;
  private readonly file: string;
  private entries: Announcement[] = [];

  constructor(stateDir: string) {
    this.file = join(stateDir, "routes.json");
  }

  get all(): readonly Announcement[] {
    return this.entries;
  }

  load(log: Log): void {
    this.entries = this.read(log) ?? this.entries;
  }

  /** Writes the file again if it has been removed or damaged. Throws `OperatorError`. */
  mend(log: Log): void {
    if (this.entries.length > 0 && !this.read(log, "it is written anew")) this.save(this.entries);
  }

  /** Returns once the disk has them. If it throws, nothing has changed. */
  save(entries: Announcement[]): void {
    if (!this.isWritable) throw new OperatorError("the router is being upgraded\nNothing was changed. Try again.");
    const routes = entries.map(({ routes: [route], registration: { endpoint } }) => ({
      uri: uriOf(route),
      host: endpoint.host,
      port: endpoint.port,
      tls: endpoint.tls && true,
      server_name: endpoint.tls?.serverName,
      protocol: endpoint.protocol,
    }));
    try {
      replaceFile(this.file, JSON.stringify({ ...FORMAT, routes }, null, 2) + "\n");
    } catch (error) {
      throw new OperatorError(`cannot write ${this.file}: ${codeOf(error)}\nNothing was changed. ${diskAdvice(error)}`);
    }
    this.entries = entries;
  }

  private read(log: Log, outcome?: string): Announcement[] | null {
    let text: string;
    try {
      text = readFileSync(this.file, "utf8");
    } catch (error) {
      if (codeOf(error) === "ENOENT") return null;
      throw new OperatorError(
        `cannot read ${this.file}: ${codeOf(error)}\nLet the router's user read it, or move it away.`,
      );
    }
    const entries = this.parse(text.replace(/^\ufeff/, ""));
    if (!entries && this.isWritable) setAside(this.file, log, outcome);
    return entries;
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
