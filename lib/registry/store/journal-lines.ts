import {
  readAnnouncement,
  readRoute,
  readRouteServiceUrl,
  readWithdrawal,
  uriOf,
  writeAnnouncement,
} from "../announcement.js";
import type { JournalEntry, HeartbeatAge } from "../journal-entry.js";
import { readBalancing } from "../registration-options.js";
import { isLive, LOSSES } from "../route.js";

/** An entry as a line of the journal. Its `message` is what the bus would carry, and is read back by the same rules. */
export function writeEntry(entry: JournalEntry): string {
  if (entry.op === "options") {
    const { balancing, routeServiceUrl } = entry.options;
    const line = { op: "options", uri: uriOf(entry.route), balancing, route_service_url: routeServiceUrl };
    return JSON.stringify(line) + "\n";
  }
  if (entry.op === "vacant" || entry.op === "reserved" || entry.op === "freed") {
    const { op, route, ...rest } = entry;
    return JSON.stringify({ op, uri: uriOf(route), ...rest }) + "\n";
  }
  if (entry.op === "silent" || entry.op === "confirmed" || entry.op === "restarted")
    return JSON.stringify(entry) + "\n";
  const { op, source } = entry;
  if (op === "remove") return JSON.stringify({ op, source, message: writeWithdrawal(entry) }) + "\n";
  const at = entry.confirmedAt === undefined ? "" : `"at":${entry.confirmedAt},`;
  return `{"op":"put","source":"${source}",${at}"message":${writeAnnouncement(entry.routes, entry.registration)}}\n`;
}

const BUS_PUT = Buffer.from('{"op":"put","source":"bus","message":');
const LINE_END = Buffer.from("}\n");

/** The bytes of an entry's line, in pieces. A message that came on one line is copied, which is far cheaper. */
export function encodeEntry(entry: JournalEntry): Uint8Array[] {
  if (entry.op === "put" && entry.source === "bus" && entry.original?.includes(0x0a) === false) {
    return [BUS_PUT, entry.original, LINE_END];
  }
  return [Buffer.from(writeEntry(entry))];
}

/** Null for a line of a kind that a later release added. Throws on a damaged one. */
export function readEntry(line: string): JournalEntry | null {
  const fields = JSON.parse(line) as Record<string, unknown>;
  const { op, source, message, uri, balancing, route_service_url: url, at } = fields;
  if (op === "restarted") return { op };
  if (op === "vacant") return { op, route: readRoute(uri, true), at: readTime(at) };
  if (op === "freed") return { op, route: readRoute(uri) };
  if (op === "reserved") {
    const cause = LOSSES.find((loss) => loss === fields.cause) ?? "expired";
    return { op, route: readRoute(uri), cause, at: readTime(at) };
  }
  if (op === "options") {
    const options = { balancing: readBalancing(balancing), routeServiceUrl: readRouteServiceUrl(url) };
    return { op, route: readRoute(uri), options };
  }
  if (!isLive(source)) return null;
  if (op === "confirmed") return { op, source, at: readTime(at) };
  if (op === "silent") return { op, source, endpoints: (fields.endpoints as unknown[][]).map(readHeartbeatAge) };
  if (op === "remove") return { op, source, ...readWithdrawal(message, Infinity) };
  if (op !== "put") return null;
  const { routes, registration } = readAnnouncement(message, Infinity);
  return { op, source, routes, registration, ...(at !== undefined && { confirmedAt: readTime(at) }) };
}

function readHeartbeatAge([route, address, ms]: unknown[]): HeartbeatAge {
  return [String(route), String(address), readTime(ms)];
}

function readTime(value: unknown): number {
  if (typeof value === "number" && Number.isFinite(value)) return value;
  throw new Error("a time is not a number");
}

function writeWithdrawal({ routes, address }: { routes: string[]; address: string }): object {
  const colon = address.lastIndexOf(":");
  const port = Number(address.slice(colon + 1));
  return { host: address.slice(0, colon), port, uris: routes.map(uriOf) };
}
