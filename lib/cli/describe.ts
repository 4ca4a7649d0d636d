// Failures and times, in words for a person.
import type { EndpointState } from "../processes/ipc/explanation.js";
import { isFailure, type RequestEvent } from "../observe/request-event.js";

const UNITS: [name: string, seconds: number][] = [
  ["d", 86_400],
  ["h", 3600],
  ["m", 60],
];

export function ago(time: number, now = Date.now()): string {
  return `${roughly(now - time)} ago`;
}

export function fromNow(time: number): string {
  return `in ${roughly(time - Date.now())}`;
}

function roughly(milliseconds: number): string {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [name, length] = UNITS.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${name}`;
}

export function describeCause({ cause, detail, status }: Pick<EndpointState, "cause" | "detail" | "status">): string {
  if (cause === "complete") return `the app answered ${status}`;
  return detail ? `${cause} (${detail})` : (cause ?? "");
}

export function lastFailure(state: EndpointState): string {
  return state.time === null ? "-" : `${describeCause(state)}, ${ago(state.time)}`;
}

export const EVENT_HEADING = `TIME      STATUS     TOOK  ${"ENDPOINT".padEnd(21)}  REQUEST`;

/** Its columns have fixed widths, since a tail cannot wait for the widest. */
export function eventLine(event: RequestEvent): string {
  const { kind, method, host, path, duration_ms: took } = event;
  const cells = [
    clockTime(event.time),
    (kind === "request" ? String(event.status) : kind === "attempt" ? "retry" : "close").padEnd(6),
    (took < 10_000 ? `${took.toFixed(took < 10 ? 1 : 0)}ms` : `${Math.round(took / 1000)}s`).padStart(7),
    (event.endpoint ?? "-").padEnd(21),
    method ? `${method} ${host}${path}` : (event.route ?? "-"),
  ];
  if (isFailure(event)) cells.push(describeCause(event));
  if (event.attempts > 1) cells.push(`attempt=${event.attempts}`);
  if (event.client) cells.push(`client=${event.client}`);
  if (event.request_id) cells.push(`id=${event.request_id}`);
  return cells.join("  ");
}

/** Local, and with its date unless that is today. */
function clockTime(time: number): string {
  const date = new Date(time);
  const clock = date.toTimeString().slice(0, 8);
  return date.toDateString() === new Date().toDateString() ? clock : `${date.toDateString().slice(4, 10)} ${clock}`;
}
