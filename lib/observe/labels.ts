// Numbers that a peer chooses, as label values from a fixed set.

const span = (first: number, last: number): number[] => Array.from({ length: last - first + 1 }, (_, at) => first + at);

/** The registered final statuses and 101, and the router's own. Node's list is not used, since it changes with Node. */
const STATUSES = new Set([
  ...[101, ...span(200, 208), 226, ...span(300, 305), 307, 308],
  ...[...span(400, 418), ...span(421, 426), 428, 429, 431, 451, ...span(500, 508), 510, 511],
  ...[496, 499, 525, 526],
]);
/** What RFC 6455 §7.1.5 calls a close with no close frame. */
const ABNORMAL = 1006;

export function statusLabel(status: number): string {
  if (STATUSES.has(status)) return String(status);
  return status >= 100 && status < 600 ? `${Math.floor(status / 100)}xx` : "other";
}

export function closeCodeLabel(code: number): string {
  if (code === 0 || (code >= 1000 && code <= 1015)) return String(code || ABNORMAL);
  return code >= 3000 && code < 5000 ? `${Math.floor(code / 1000)}xxx` : "other";
}
