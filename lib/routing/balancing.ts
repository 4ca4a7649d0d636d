import type { Balancing } from "./changes.js";

export const MOST_WEIGHT = 1000;

/** What a `hash:` balancing says. */
export interface HashRule {
  on: "client" | "header" | "cookie";
  /** Of the header, in lower case, or of the cookie. */
  name: string;
  /** No endpoint takes more than this multiple of its share of the load. 0 for no bound. */
  balance: number;
}

const HASH = /^hash:(?:client|(header|cookie):([\w!#$%&'*+.^`|~-]{1,256}))(?::(\d{1,2}(?:\.\d{1,20})?))?$/;

/** Reads `hash:client`, `hash:header:NAME` or `hash:cookie:NAME`, perhaps followed by `:BALANCE`. */
export function parseHashRule(text: string): HashRule | null {
  const match = HASH.exec(text);
  if (match === null) return null;
  const [, on = "client", name = "", factor = "0"] = match as (string | undefined)[];
  const balance = Number(factor);
  if (balance > 0 && balance < 1) return null;
  return { on: on as HashRule["on"], name: on === "header" ? name.toLowerCase() : name, balance };
}

/** In its one spelling, so that two are equal if their texts are. */
export function parseBalancing(text: string): Balancing | null {
  if (text === "round-robin" || text === "least-connection") return text;
  const rule = parseHashRule(text);
  return rule && `hash:${[rule.on, rule.name, rule.balance].filter(Boolean).join(":")}`;
}

export function isHashing(balancing: Balancing | undefined): balancing is `hash:${string}` {
  return balancing?.startsWith("hash:") === true;
}

export function isWeight(value: unknown): value is number {
  return typeof value === "number" && Number.isInteger(value) && value >= 1 && value <= MOST_WEIGHT;
}
