import type { Backend, Endpoint } from "./backend.js";
import type { RouteOptions, RouteState } from "./changes.js";
import { type Label, EndpointIndex } from "./endpoint-index.js";
import { prefixOf } from "./route-key.js";
import type { Service } from "./service.js";
import { WeightClasses, weightOf } from "./weight-classes.js";

export const NO_OPTIONS: LoadedOptions = {};
/** So many endpoints can be gone through for each request. */
const FEW = 100;

/** Which endpoints may be picked at all. Null for any. */
export type EndpointFilter = ((endpoint: Endpoint) => boolean) | null;

/** Null to take endpoints in turn. */
export type Load = ((endpoint: Endpoint) => number) | null;

export function requestsWaiting({ backend }: Endpoint): number {
  return backend.waiting + backend.waitingElsewhere;
}

/** A route's options, with the route service that they name. They are replaced, never changed. */
export type LoadedOptions = RouteOptions & { readonly service?: Service };

export class Route {
  /** For `Counters`. */
  counterSlot = -1;
  /** Since the table's last sweep. */
  isUsed = false;
  /** A random start keeps workers and routers from all beginning with the same endpoint. */
  private cursor = (Math.random() * 0x100000) | 0;
  /** Null until it has had more than a few endpoints. */
  private index: EndpointIndex | null = null;
  /** How many of its endpoints have a weight other than 1. */
  private weightedCount = 0;
  private classes: WeightClasses | null = null;

  constructor(
    readonly key: string,
    /** In no order. Only `put` and `remove` may change it. */
    readonly endpoints: Endpoint[],
    /** For a new state the table makes a new `Route`, so that a request under way keeps the one that it matched. */
    readonly state: RouteState = "serving",
    /** What it has been given, in any state. */
    public assigned: LoadedOptions = NO_OPTIONS,
  ) {}

  /** Those that apply to its requests. The 503 of a route with no endpoint is the router's own, so none applies to that. */
  get options(): LoadedOptions {
    return this.state === "serving" || this.state === "asleep" ? this.assigned : NO_OPTIONS;
  }

  get service(): Service | null {
    return this.options.service ?? null;
  }

  get weights(): WeightClasses {
    return (this.classes ??= new WeightClasses(this.endpoints));
  }

  /** The length of the path in its key. */
  get prefixLength(): number {
    const slash = this.key.indexOf("/");
    return slash === -1 ? 0 : this.key.length - slash;
  }

  /** The start of a target that matched this route, as the target spells it. */
  prefixOf(target: string): string {
    return prefixOf(this.key, target);
  }

  /** Returns the endpoint on the same backend that it replaces, if there was one. */
  put(endpoint: Endpoint): Endpoint | null {
    const { endpoints } = this;
    const found = this.placeOf(endpoint.backend);
    const former = found === -1 ? null : endpoints[found];
    const place = found === -1 ? endpoints.length : found;
    endpoints[place] = endpoint;
    this.weightedCount += Number(endpoint.spec.weight !== undefined) - Number(former?.spec.weight !== undefined);
    this.classes = null;
    if (former !== null) this.index?.remove(former);
    if (this.index !== null) this.index.add(endpoint, place);
    else if (endpoints.length > FEW) this.index = new EndpointIndex(endpoints);
    return former;
  }

  /** Returns whether it was there. */
  remove(backend: Backend): boolean {
    const { endpoints, index } = this;
    const place = this.placeOf(backend);
    if (place === -1) return false;
    index?.remove(endpoints[place]);
    if (endpoints[place].spec.weight !== undefined) this.weightedCount--;
    this.classes = null;
    const last = endpoints.pop() as Endpoint;
    if (place === endpoints.length) return true;
    endpoints[place] = last;
    index?.move(last, place);
    return true;
  }

  private placeOf(backend: Backend): number {
    return this.index?.placeOf(backend) ?? this.endpoints.findIndex((endpoint) => endpoint.backend === backend);
  }

  find(label: Label, value: string, fits: EndpointFilter = null): Endpoint | null {
    for (const endpoint of this.index?.labelled(label, value) ?? this.endpoints) {
      if (label(endpoint) === value && (fits === null || fits(endpoint))) return endpoint;
    }
    return null;
  }

  /** On a large route, the endpoint with that label if there is no other to pick. */
  findOnly(label: Label, value: string, fits: EndpointFilter): Endpoint | null {
    const found = [...(this.index?.labelled(label, value) ?? [])].filter((endpoint) => fits?.(endpoint) ?? true);
    return found.length === 1 ? found[0] : null;
  }

  /** Picks an endpoint that was not `tried`. One that rests is picked only if there is no other. */
  pick(loadOf: Load, tried: readonly Backend[], now: number, fits: EndpointFilter = null): Endpoint | null {
    const weighs = loadOf !== null && this.endpoints.length > 1;
    const picked = weighs ? this.leastLoaded(loadOf, tried, now, fits) : this.nextInTurn(tried, now, fits);
    if (picked !== null) return picked;
    const resting = this.nextInTurn(tried, Infinity, fits);
    // With nothing left to try the marks stay: other routes to these backends still heed them.
    if (resting !== null && this.endpoints.every(({ backend }) => backend.restsUntil > now)) {
      for (const { backend } of this.endpoints) backend.restsUntil = 0;
    }
    return resting;
  }

  /** The best for this key, of those that were not `tried` and do not rest. */
  pickByKey(key: number, tried: readonly Backend[], now: number, fits: EndpointFilter): Endpoint | null {
    return this.weights.byKey(key, (endpoint) => isEligible(endpoint, tried, now, fits));
  }

  /** Apart from `nextInTurn`, where a closure would cost every request an allocation. */
  private nextByWeight(tried: readonly Backend[], now: number, fits: EndpointFilter): Endpoint | null {
    return this.weights.nextInTurn((endpoint) => isEligible(endpoint, tried, now, fits));
  }

  private nextInTurn(tried: readonly Backend[], now: number, fits: EndpointFilter): Endpoint | null {
    if (this.weightedCount > 0) return this.nextByWeight(tried, now, fits);
    const { endpoints } = this;
    for (let left = endpoints.length; left > 0; left--) {
      const endpoint = endpoints[(this.cursor = (this.cursor + 1) % endpoints.length)];
      if (isEligible(endpoint, tried, now, fits)) return endpoint;
    }
    return null;
  }

  /**
   * Among many, it weighs the next few in turn, and the one that it found last. So one that is far emptier than the
   * rest is soon found, and is then picked until it has caught up.
   */
  private leastLoaded(
    loadOf: NonNullable<Load>,
    tried: readonly Backend[],
    now: number,
    fits: EndpointFilter,
  ): Endpoint | null {
    const { endpoints, index } = this;
    const { length } = endpoints;
    const isWeighted = this.weightedCount > 0;
    let best: Endpoint | null = null;
    let least = Infinity;
    let ties = 0;
    let place = index === null ? 0 : index.start % length;
    for (let seen = 0; seen < length && (seen < FEW || best === null); seen++) {
      const endpoint = endpoints[place];
      if (++place === length) place = 0;
      const weight = isWeighted ? weightOf(endpoint) : 1;
      const load = isWeighted ? loadOf(endpoint) / weight : loadOf(endpoint);
      if (load > least || !isEligible(endpoint, tried, now, fits)) continue;
      ties = load < least ? weight : ties + weight;
      least = load;
      if (Math.random() * ties < weight) best = endpoint;
    }
    if (index === null) return best;
    const { favourite } = index;
    const isEmptier = favourite !== null && loadOf(favourite) / weightOf(favourite) < least;
    if (isEmptier && isEligible(favourite, tried, now, fits)) best = favourite;
    index.start = place;
    return (index.favourite = best);
  }
}

function isEligible(endpoint: Endpoint, tried: readonly Backend[], now: number, fits: EndpointFilter): boolean {
  const { backend } = endpoint;
  return (
    backend.restsUntil <= now && (tried.length === 0 || !tried.includes(backend)) && (fits === null || fits(endpoint))
  );
}
