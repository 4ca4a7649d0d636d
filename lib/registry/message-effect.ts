import type { RouteOptions } from "../routing/changes.js";
import type { Announcement, Registration } from "./announcement.js";
import { sameOptions, sameRegistration } from "./equality.js";
import type { RouteMap } from "./route-map.js";
import type { Binding, LiveSource } from "./route.js";

/** The bindings of a bus message, if it would change nothing. `packed` is the text of its registration. */
export function bindingsIfUnchanged(held: RouteMap, announcement: Announcement, packed: string): Binding[] | null {
  const { routes, registration } = announcement;
  const bindings: Binding[] = [];
  for (const key of routes) {
    const binding = held.get(key)?.find(registration.address, "bus");
    if (!binding || binding.confirmedAt !== undefined || !holds(binding, registration, packed)) return null;
    const { announced } = binding.route;
    if (!sameOptions(announced, optionsAfter("bus", announcement, announced))) return null;
    bindings.push(binding);
  }
  return bindings;
}

function holds(binding: Binding, registration: Registration, packed: string): boolean {
  return binding.packed === packed || sameRegistration(binding.registration, registration);
}

/** What a route's announced options are once this message has come. */
export function optionsAfter(
  source: LiveSource,
  { balancing, routeServiceUrl }: Announcement,
  announced: RouteOptions,
): RouteOptions {
  return {
    balancing: balancing ?? announced.balancing,
    // A lease that names no route service must not lift the one that the platform has bound.
    routeServiceUrl: source === "bus" ? routeServiceUrl : (routeServiceUrl ?? announced.routeServiceUrl),
  };
}
