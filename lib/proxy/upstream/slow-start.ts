import type { Backend, Endpoint } from "../../routing/backend.js";
import type { EndpointFilter, Load, Route } from "../../routing/route.js";
import { clock } from "../../base/clock.js";
import type { Proxy } from "../proxy.js";

/** So that a new endpoint has something to warm up on. */
const FIRST_SHARE = 0.05;

/**
 * Lets a new endpoint take its turn with a chance that grows with its age. Its load weighs more too, or it would be the
 * least loaded for every request, and soon win its whole share. Null if only endpoints that are better left for last remain.
 */
export function pickWarm(
  proxy: Proxy,
  route: Route,
  load: Load,
  tried: readonly Backend[],
  fits: EndpointFilter,
): Endpoint | null {
  const shareOf = ({ backend }: Endpoint): number =>
    Math.min(Math.max((clock.now - backend.arrivedAt) / proxy.settings.slowStart, FIRST_SHARE), 1);
  let skipped: Backend | undefined;
  const takesTurn = (endpoint: Endpoint): boolean => {
    if (endpoint.backend.restsUntil > clock.now || fits?.(endpoint) === false) return false;
    const share = shareOf(endpoint);
    if (share === 1 || Math.random() < share) return true;
    skipped = endpoint.backend;
    return false;
  };
  const picked = route.pick(load && ((endpoint) => load(endpoint) / shareOf(endpoint)), tried, clock.now, takesTurn);
  if (picked !== null && skipped && skipped !== picked.backend) {
    proxy.counters.occurrences.add("slow_start_skip");
    proxy.inform("a new endpoint is starting slowly", { route: route.key, address: skipped.address });
  }
  return picked;
}
