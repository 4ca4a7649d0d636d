// A declared route as data, and its targets.
import { formatTarget, parseTarget } from "../config/addresses.js";
import { valueAt } from "../config/dotted-keys.js";
import { parseEntry } from "../config/route-entry.js";
import type { RouteTarget, StaticRoute, Target } from "../config/router-settings.js";
import { parseAddress } from "../routing/changes.js";
import { staticAnnouncement, uriOf } from "./announcement.js";
import type { Json } from "./shared/seal.js";

export interface Declaration {
  /** As in a file, without `uri`. */
  entry: Record<string, unknown>;
  /** What commands keep about the route, each under its own key. */
  state: Record<string, Json>;
}

export interface DeclaredRoute extends Declaration {
  /** A route's key. */
  uri: string;
  /** Differs whenever `entry` or `state` does. */
  revision: string;
}

/** An entry has one `protocol` and `server_name`. Where its targets differ, `state.dialects` has them by address. */
type Dialect = Pick<RouteTarget, "protocol" | "serverName">;

export function isEmpty({ entry, state }: Declaration): boolean {
  return Object.keys(entry).length + Object.keys(state).length === 0;
}

/** Throws `UsageError`, which names the key. */
export function toStaticRoute(uri: string, { entry, state }: Declaration): StaticRoute {
  // A list of targets is also split at commas, which a socket's path may have.
  const listed = Array.isArray(entry.targets) ? (entry.targets as unknown[]) : [];
  const sockets = listed.flatMap((one) => (typeof one === "string" && /^unix:.*,/.test(one) && parseTarget(one)) || []);
  const rest = listed.filter((one) => !sockets.some((socket) => formatTarget(socket) === one));
  const route = parseEntry(uriOf(uri), sockets.length > 0 ? { ...entry, targets: rest } : entry, "command");
  if (route.rules?.access?.deny.length === 0 && isOnlyDeny(entry)) delete route.rules.access;
  const protocol = entry.protocol === "http2" ? { protocol: "http2" as const } : {};
  const targets = [...route.targets, ...sockets.map((one) => ({ ...one, ...protocol }))];
  const dialects = state.dialects as Record<string, Dialect> | undefined;
  return {
    ...route,
    uri,
    targets: targets.map((one) => ({ ...dialects?.[addressOf(one)], ...one, ...parseAddress(addressOf(one)) })),
  };
}

/** To deny nobody is not to lift the `allow` of the file or of a shorter URI, as `access: {}` does. */
function isOnlyDeny(entry: Declaration["entry"]): boolean {
  return (valueAt(entry, "access.deny") ?? null) !== null && (valueAt(entry, "access.allow") ?? null) === null;
}

/** As the table spells it. */
export function addressOf({ host, port }: Target): string {
  return staticAnnouncement("*", { host, port }).registration.address;
}

export function targetsOf({ entry: { targets, protocol, server_name }, state }: Declaration): RouteTarget[] {
  return toStaticRoute("*", { entry: withoutUndefined({ targets, protocol, server_name }), state }).targets;
}

export function withTargets(declaration: Declaration | null, targets: RouteTarget[]): Declaration {
  const spoken = targets.map(({ protocol, serverName }) =>
    withoutUndefined({ protocol: protocol === "http2" ? protocol : undefined, serverName }),
  );
  const areAlike = new Set(spoken.map((one) => JSON.stringify(one))).size <= 1;
  const common = areAlike ? spoken.at(0) : undefined;
  const dialects = areAlike ? undefined : Object.fromEntries(targets.map((one, at) => [addressOf(one), spoken[at]]));
  const listed = targets.length > 0 ? targets.map(formatTarget) : undefined;
  return {
    entry: withoutUndefined({
      ...declaration?.entry,
      targets: listed,
      protocol: common?.protocol,
      server_name: common?.serverName,
    }),
    state: withoutUndefined({ ...declaration?.state, dialects }),
  };
}

/** So that a later target at the same address does not inherit one. */
export function withoutStaleDialects(declaration: Declaration): Declaration {
  const { dialects, ...state } = declaration.state;
  if (dialects === undefined) return declaration;
  const kept = targetsOf(declaration).some((one) => Object.hasOwn(dialects as object, addressOf(one)));
  return kept ? withTargets(declaration, targetsOf(declaration)) : { ...declaration, state };
}

export function withoutUndefined<Value>(object: Record<string, Value | undefined>): Record<string, Value> {
  return Object.fromEntries(Object.entries(object).filter((pair): pair is [string, Value] => pair[1] !== undefined));
}
