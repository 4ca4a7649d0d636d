import * as z from "zod";
import { formatAddress } from "../routing/changes.js";
import { formatTarget, parseTarget, parseUri } from "./addresses.js";
import { TARGET_FORM } from "./api-forms.js";
import { routeBalancing } from "./balancing-kinds.js";
import { host, type Kind, listOf, scalar, section } from "./kinds.js";
import { ruleSchemas, rulesIn, showRules } from "./route-rules.js";
import type { RouteTarget, StaticRoute } from "./values.js";

export const NAME_WITHOUT_TLS = "only a TLS target has a name to check\nWrite the target as https://HOST:PORT.";

export const uri = scalar({
  what: "a route's URI",
  mend: "Write it as a host and perhaps a path, such as app.test, *.app.test or app.test/api; * catches all.",
  parse: parseUri,
});

export const target = scalar({
  what: "a target",
  mend: "Write it as HOST:PORT, such as 127.0.0.1:3000, [::1]:3000 or https://app.internal:3000, or as unix:/PATH.",
  parse: parseTarget,
  show: formatTarget,
  api: TARGET_FORM,
});

export const protocol = scalar<"http1" | "http2">({
  what: "a protocol",
  mend: "Give http1 or http2.",
  parse: (text) => (/^(?:http\/?2|h2c?)$/i.test(text) ? "http2" : /^http\/?1(?:\.1)?$/i.test(text) ? "http1" : null),
  json: { enum: ["http1", "http2"] },
});

const targets = listOf(target);

export function entrySchema(folder: string): z.ZodType<StaticRoute> {
  const shape = {
    uri: uri
      .schema(folder)
      .describe("A host, or `*.` and a host, and perhaps a path prefix. The host `*`, in quotes, catches all."),
    targets: targets
      .schema(folder)
      .optional()
      .describe(
        "One or a list: `HOST:PORT`, `unix:/PATH`, or `https://HOST[:PORT]` for TLS. Each may end in a weight, such as `*3`. Without any, the entry only adds options.",
      ),
    balancing: routeBalancing
      .schema(folder)
      .optional()
      .describe(
        "Replaces `balancing`, for the whole route. It may also be `hash:client`, `hash:header:NAME` or `hash:cookie:NAME`.",
      ),
    protocol: protocol
      .schema(folder)
      .optional()
      .describe(
        "`http1` by default. `http2` speaks HTTP/2 to these targets: by ALPN over TLS, else by prior knowledge.",
      ),
    server_name: host
      .schema(folder)
      .optional()
      .describe("The name that the certificates of these `https://` targets must hold; by default each one's host."),
    ...ruleSchemas(folder),
  };
  return section(shape, "a route", "Write it as URI=TARGET, such as app.test/api=127.0.0.1:3000.")
    .refine((route) => !route.server_name || route.targets?.every(({ tls }) => tls), {
      message: NAME_WITHOUT_TLS,
      path: ["server_name"],
    })
    .transform(({ uri, targets = [], balancing, protocol, server_name: serverName, ...rest }) => {
      const options = { ...(protocol === "http2" && { protocol }), ...(serverName && { serverName }) };
      const route = { uri, targets: targets.map((one) => ({ ...one, ...options })) };
      return { ...route, ...(balancing && { balancing }), ...rulesIn(rest) };
    });
}

/** In a file, an entry that says nothing is a mistake. */
function routeSchema(folder: string): z.ZodType<StaticRoute> {
  const entry = entrySchema(folder).refine(
    ({ targets, balancing, rules }) => targets.length > 0 || balancing || rules,
    {
      message: "a route has no target\nGive it a HOST:PORT, or an option.",
      path: ["targets"],
    },
  );
  return z.preprocess((value) => {
    const at = typeof value === "string" ? value.lastIndexOf("=") : -1;
    return typeof value === "string" && at !== -1 ? { uri: value.slice(0, at), targets: value.slice(at + 1) } : value;
  }, entry);
}

/** Entries for one URI become one route with all their targets. */
function joinRoutes(entries: StaticRoute[]): StaticRoute[] {
  const joined = new Map<string, StaticRoute>();
  for (const entry of entries) {
    const route = joined.get(entry.uri) ?? { uri: entry.uri, targets: [] };
    for (const one of entry.targets) route.targets.push(one);
    if (entry.balancing) route.balancing = entry.balancing;
    if (entry.rules) route.rules = { ...route.rules, ...entry.rules };
    joined.set(entry.uri, route);
  }
  for (const route of joined.values()) {
    route.targets = [...new Map(route.targets.map((one) => [formatAddress(one.host, one.port), one])).values()];
  }
  return [...joined.values()];
}

/** One entry for each run of targets that are spoken to alike. */
export function showRoute(
  { rules, targets: all, uri, ...route }: StaticRoute,
  masks = true,
): Record<string, unknown>[] {
  if (all.length === 0) return [{ uri, ...route, ...showRules(rules, masks) }];
  const runs: RouteTarget[][] = [];
  for (const one of all) {
    const run = runs.at(-1);
    if (run && run[0].protocol === one.protocol && run[0].serverName === one.serverName) run.push(one);
    else runs.push([one]);
  }
  return runs.map((run) => {
    const [{ protocol, serverName }] = run;
    const options = { ...(protocol && { protocol }), ...(serverName && { server_name: serverName }) };
    return { uri, targets: targets.show(run), ...route, ...options, ...showRules(rules, masks) };
  });
}

/** In `a=x:1,x:2 b=y:1`, a new route starts at each word that has an equals sign. */
function splitRoutes(value: unknown): unknown[] {
  if (typeof value !== "string") return [value];
  if (value.trim() === "") return [];
  return value.replace(/\s?=\s?/g, "=").split(/(?=[\s,])(?<=:\d+\/?|\*\d+|:\/[^\s,=]+)[\s,]+(?=[^\s,=]+=)/);
}

export const routes: Kind<StaticRoute[]> = {
  isList: true,
  schema: (folder) =>
    z.preprocess((value) => [value].flat().flatMap(splitRoutes), z.array(routeSchema(folder))).transform(joinRoutes),
  show: (list) => list.flatMap((route) => showRoute(route)),
};
