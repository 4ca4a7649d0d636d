import { parseCookie } from "cookie";
import { clock } from "../../base/clock.js";
import type { ProxySettings } from "../../config/settings.js";
import { Field } from "../../protocols/http/known-fields.js";
import type { Backend, Endpoint } from "../../routing/backend.js";
import { type HashRule, parseHashRule } from "../../routing/balancing.js";
import type { RouteOptions } from "../../routing/changes.js";
import type { EndpointFilter, Load, Route } from "../../routing/route.js";
import { hashText, weightOf } from "../../routing/weight-classes.js";
import { originOf } from "../access-lists.js";
import type { Client } from "../client.js";
import type { UpstreamPlan } from "../upstream-plan.js";

/** A request's place on a route that hashes. */
export interface HashKey {
  key: number;
  /** See `HashRule`. */
  balance: number;
}

const AS_SENT = { decode: (value: string) => value };
/** The load of a route with more endpoints is added up only once in `TOTAL_LIFETIME_MS`. */
const FEW = 100;
const TOTAL_LIFETIME_MS = 10;

const rules = new WeakMap<RouteOptions, HashRule | null>();
const totals = new WeakMap<Route, { at: number; total: number; isOfTunnels: boolean }>();

/** Null if the route does not hash, or the request lacks the key. */
export function hashKeyOf({ options, request }: UpstreamPlan, client: Client, settings: ProxySettings): HashKey | null {
  let rule = rules.get(options);
  if (rule === undefined) rules.set(options, (rule = parseHashRule(options.balancing ?? "")));
  if (rule === null) return null;
  const text =
    rule.on === "client"
      ? (originOf(request, client, settings) ?? client.address)
      : rule.on === "header"
        ? request.fields.named(rule.name)
        : parseCookie(request.fields.each(Field.Cookie).join(";"), AS_SENT)[rule.name];
  return text ? { key: hashText(text), balance: rule.balance } : null;
}

/** The key's best endpoint that is well and within the bound on load. Null if there is none. */
export function pickByHash(
  route: Route,
  { key, balance }: HashKey,
  loadOf: NonNullable<Load>,
  isOfTunnels: boolean,
  tried: readonly Backend[],
  fits: EndpointFilter,
): Endpoint | null {
  const first = route.pickByKey(key, tried, clock.now, fits);
  if (first === null || balance === 0 || loadOf(first) === 0) return first;
  const boundForOne = (balance * (totalLoad(route, loadOf, isOfTunnels) + 1)) / route.weights.totalWeight;
  const hasRoom = (endpoint: Endpoint): boolean => loadOf(endpoint) < boundForOne * weightOf(endpoint);
  if (hasRoom(first)) return first;
  return route.pickByKey(key, tried, clock.now, (endpoint) => hasRoom(endpoint) && (fits?.(endpoint) ?? true)) ?? first;
}

function totalLoad(route: Route, loadOf: NonNullable<Load>, isOfTunnels: boolean): number {
  const isLarge = route.endpoints.length > FEW;
  const known = isLarge ? totals.get(route) : undefined;
  if (known?.isOfTunnels === isOfTunnels && clock.now - known.at < TOTAL_LIFETIME_MS) return known.total;
  let total = 0;
  for (const endpoint of route.endpoints) total += loadOf(endpoint);
  if (isLarge) totals.set(route, { at: clock.now, total, isOfTunnels });
  return total;
}
