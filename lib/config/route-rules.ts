// The keys of a static route that say what is done to its requests.
import type { z } from "zod";
import type { FieldEdits, RouteRules } from "../routing/changes.js";
import { duration, type Kind, onOrOff, ranges, section } from "./kinds.js";
import { authority, bodyLimit, fieldList, removedFields, timeLimit } from "./proxy-kinds.js";

type Kinds<T> = { [K in keyof T]-?: Kind<NonNullable<T[K]>> };

/** A section whose keys are all optional, and take their values from `empty` when they are left out. */
function group<T extends object>(what: string, members: Kinds<T>, empty: T): Kind<T> {
  const entries = Object.entries<Kind<unknown>>(members as Record<string, Kind<unknown>>);
  return {
    schema: (folder) =>
      section(
        Object.fromEntries(entries.map(([key, kind]) => [key, kind.schema(folder).optional()])),
        what,
        `Indent ${Object.keys(members).join(", ")} below it.`,
      ).transform((given) => ({ ...empty, ...given })),
    show: (value) =>
      Object.fromEntries(
        entries.flatMap(([key, kind]) => (key in value ? [[key, kind.show(value[key as keyof T])]] : [])),
      ),
  };
}

const headers = group<FieldEdits>(
  "header rules",
  { remove: removedFields, set: fieldList, add: fieldList },
  { remove: [], set: [], add: [] },
);
const timeout = duration(1);

const RULES: { [K in keyof RouteRules]-?: [key: string, kind: Kind<NonNullable<RouteRules[K]>>, help: string] } = {
  stripPrefix: ["strip_prefix", onOrOff, "Move the route's path from the request to `X-Forwarded-Prefix`."],
  host: ["host", authority, "The `Host` that the backend gets. The client's goes in `X-Forwarded-Host`."],
  requestHeaders: ["request_headers", headers, "`remove`, `set` and `add`, applied after the router's."],
  responseHeaders: ["response_headers", headers, "`remove`, `set` and `add`, applied after the router's."],
  timeouts: [
    "timeouts",
    group<NonNullable<RouteRules["timeouts"]>>(
      "a route's timeouts",
      { connect: timeout, response: timeout, attempt: timeLimit, client: timeout },
      {},
    ),
    "`connect`, `response`, `attempt` and `client`, in place of the router's.",
  ],
  requestBody: ["request_body", bodyLimit, "Replaces `limits.request_body`; `off` lifts it."],
  access: [
    "access",
    group("access rules", { allow: ranges, deny: ranges }, { allow: [] as string[], deny: [] as string[] }),
    "`allow` and `deny`, which hold as well as the router's.",
  ],
};

const EACH_RULE = Object.entries(RULES) as [keyof RouteRules, [string, Kind<unknown>, string]][];

export function ruleSchemas(folder: string): z.ZodRawShape {
  return Object.fromEntries(
    EACH_RULE.map(([, [key, kind, help]]) => [key, kind.schema(folder).optional().describe(help)]),
  );
}

/** The rules among an entry's keys, if it has any. */
export function rulesIn(entry: Record<string, unknown>): { rules?: RouteRules } {
  const given = EACH_RULE.flatMap(([name, [key]]) => (entry[key] === undefined ? [] : [[name, entry[key]]]));
  return given.length === 0 ? {} : { rules: Object.fromEntries(given) as RouteRules };
}

export function showRules(rules: RouteRules = {}): Record<string, unknown> {
  return Object.fromEntries(
    EACH_RULE.flatMap(([name, [key, kind]]) => (rules[name] === undefined ? [] : [[key, kind.show(rules[name])]])),
  );
}
