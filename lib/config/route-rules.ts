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

const RULES: { [K in keyof RouteRules]-?: [key: string, kind: Kind<NonNullable<RouteRules[K]>>] } = {
  stripPrefix: ["strip_prefix", onOrOff],
  host: ["host", authority],
  requestHeaders: ["request_headers", headers],
  responseHeaders: ["response_headers", headers],
  timeouts: [
    "timeouts",
    group<NonNullable<RouteRules["timeouts"]>>(
      "a route's timeouts",
      { connect: timeout, response: timeout, attempt: timeLimit, client: timeout },
      {},
    ),
  ],
  requestBody: ["request_body", bodyLimit],
  access: [
    "access",
    group("access rules", { allow: ranges, deny: ranges }, { allow: [] as string[], deny: [] as string[] }),
  ],
};

const EACH_RULE = Object.entries(RULES) as [keyof RouteRules, [string, Kind<unknown>]][];

export function ruleSchemas(folder: string): z.ZodRawShape {
  return Object.fromEntries(EACH_RULE.map(([, [key, kind]]) => [key, kind.schema(folder).optional()]));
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
