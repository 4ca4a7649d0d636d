// A request that has been through a router carries its id. Only such a one is counted, so that others pay nothing.
import type { FieldLines, Fields } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";

/** Apps may call one another through the router, passing on every field that they were sent. */
export const MOST_HOPS = 16;

/** How many times the request has left a router. */
export function hopsOf(fields: Fields): number {
  if (!fields.has(Field.RequestId | Field.Hops)) return 0;
  const told = fields.get(Field.Hops) ?? "";
  return /^[1-9]\d?$/.test(told) ? Number(told) : 1;
}

export function hopsLine(fields: Fields): FieldLines {
  return `Router2g-Hops: ${hopsOf(fields) + 1}\r\n`;
}
