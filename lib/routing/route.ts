import type { Backend, Endpoint } from "./backend.js";
import type { RouteOptions } from "./changes.js";

const NO_OPTIONS: RouteOptions = {};

export class Route {
  options = NO_OPTIONS;
  /** For `Tally`. */
  tallySlot = -1;
  /** A random start keeps workers and routers from all beginning with the same endpoint. */
  private cursor = (Math.random() * 0x100000) | 0;

  constructor(
    readonly key: string,
    readonly endpoints: Endpoint[],
  ) {}

  /** Picks an endpoint that was not `tried`. One that rests is picked only if there is no other. */
  pick(leastConnection: boolean, tried: readonly Backend[], now: number): Endpoint | null {
    const picked = leastConnection ? this.leastLoaded(tried, now) : this.nextInTurn(tried, now);
    if (picked !== null) return picked;
    const resting = this.nextInTurn(tried, Infinity);
    // With nothing left to try the marks stay: other routes to these backends still heed them.
    if (resting !== null && this.endpoints.every(({ backend }) => backend.restsUntil > now)) {
      for (const { backend } of this.endpoints) backend.restsUntil = 0;
    }
    return resting;
  }

  private nextInTurn(tried: readonly Backend[], now: number): Endpoint | null {
    const { endpoints } = this;
    for (let left = endpoints.length; left > 0; left--) {
      const endpoint = endpoints[(this.cursor = (this.cursor + 1) % endpoints.length)];
      if (isEligible(endpoint.backend, tried, now)) return endpoint;
    }
    return null;
  }

  private leastLoaded(tried: readonly Backend[], now: number): Endpoint | null {
    let best: Endpoint | null = null;
    let least = Infinity;
    let ties = 0;
    for (const endpoint of this.endpoints) {
      const load = endpoint.backend.waiting + endpoint.backend.waitingElsewhere;
      if (load > least || !isEligible(endpoint.backend, tried, now)) continue;
      ties = load < least ? 1 : ties + 1;
      least = load;
      if (Math.random() * ties < 1) best = endpoint;
    }
    return best;
  }
}

function isEligible(backend: Backend, tried: readonly Backend[], now: number): boolean {
  return backend.restsUntil <= now && (tried.length === 0 || !tried.includes(backend));
}
