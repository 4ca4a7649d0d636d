import type { Endpoint } from "./backend.js";

type IsEligible = (endpoint: Endpoint) => boolean;

/** A worker skips up to this many turns at first, so that a route that is seldom used keeps its proportions. */
const MOST_SKIPPED_TURNS = 64;

const MANY = 500;
const REMEMBERED_KEYS = 20_000;
const ANY: IsEligible = () => true;

export function weightOf({ spec }: Endpoint): number {
  return spec.weight ?? 1;
}

/** The endpoints of one weight. */
class WeightClass {
  /** When its next turn is due. Every endpoint has as many turns as its weight in each unit of this time. */
  due = 0;
  /** How many more of its endpoints the pick under way may try. */
  untried = 0;
  private cursor = (Math.random() * 0x100000) | 0;
  /** Two for each endpoint. */
  private seeds: Int32Array | null = null;
  readonly endpoints: Endpoint[] = [];

  constructor(readonly weight: number) {}

  get stride(): number {
    return 1 / (this.weight * this.endpoints.length);
  }

  takeTurn(): Endpoint {
    this.due += this.stride;
    return this.endpoints[(this.cursor = (this.cursor + 1) % this.endpoints.length)];
  }

  /** The eligible endpoint that draws the highest number for this key, and that number, between 0 and 1. */
  highestDraw(key: number, isEligible: IsEligible): [Endpoint | null, number] {
    const seeds = (this.seeds ??= seedsOf(this.endpoints));
    let best: Endpoint | null = null;
    let highest = -0x80000000;
    for (let at = 0; (at = nextToReach(seeds, at, key, highest)) < seeds.length; at += 2) {
      if (!isEligible(this.endpoints[at >> 1])) continue;
      highest = drawOf(seeds, at, key);
      best = this.endpoints[at >> 1];
    }
    return [best, (highest + 2 ** 31 + 0.5) / 2 ** 32];
  }
}

/**
 * A route's endpoints by weight, for weighted turns and for hashing. However many endpoints there are, they have few
 * weights. It is made anew after they change.
 */
export class WeightClasses {
  readonly totalWeight: number = 0;
  private readonly classes: WeightClass[];
  /** On a large route, the endpoints of recent keys. */
  private readonly remembered: Map<number, Endpoint | null> | null;

  constructor(endpoints: readonly Endpoint[]) {
    const byWeight = new Map<number, WeightClass>();
    for (const endpoint of endpoints) {
      const weight = weightOf(endpoint);
      let alike = byWeight.get(weight);
      if (alike === undefined) byWeight.set(weight, (alike = new WeightClass(weight)));
      alike.endpoints.push(endpoint);
      this.totalWeight += weight;
    }
    this.classes = [...byWeight.values()];
    this.remembered = endpoints.length > MANY ? new Map() : null;
    for (const alike of this.classes) alike.due = Math.random() * alike.stride;
    for (let turns = Math.random() * MOST_SKIPPED_TURNS; turns >= 1; turns--) this.nextInTurn(ANY);
  }

  /** Stride scheduling, which spaces an endpoint's turns evenly. One that is not eligible loses its turn. */
  nextInTurn(isEligible: IsEligible): Endpoint | null {
    const { classes } = this;
    for (const alike of classes) alike.untried = alike.endpoints.length;
    for (;;) {
      let next: WeightClass | null = null;
      for (const alike of classes) if (alike.untried > 0 && (next === null || alike.due < next.due)) next = alike;
      if (next === null) return null;
      const now = next.due;
      const endpoint = next.takeTurn();
      next.untried--;
      if (!isEligible(endpoint)) continue;
      // Time starts again from this turn, and turns that were lost are not made up later.
      for (const alike of classes) alike.due = Math.max(alike.due - now, 0);
      return endpoint;
    }
  }

  /**
   * Weighted rendezvous hashing. An endpoint's score depends only on the key, its address and its weight, so a change
   * moves no key between two other endpoints, and the keys of one that is not eligible spread over all the rest.
   */
  byKey(key: number, isEligible: IsEligible): Endpoint | null {
    const { remembered } = this;
    if (remembered === null) return this.highestScoring(key, isEligible);
    let first = remembered.get(key);
    if (first === undefined) {
      if (remembered.size === REMEMBERED_KEYS) remembered.clear();
      remembered.set(key, (first = this.highestScoring(key, ANY)));
    }
    return first !== null && isEligible(first) ? first : this.highestScoring(key, isEligible);
  }

  private highestScoring(key: number, isEligible: IsEligible): Endpoint | null {
    let best: Endpoint | null = null;
    let highest = -Infinity;
    for (const alike of this.classes) {
      const [endpoint, draw] = alike.highestDraw(key, isEligible);
      const score = Math.log(draw) / alike.weight;
      if (endpoint === null || score <= highest) continue;
      highest = score;
      best = endpoint;
    }
    return best;
  }
}

function drawOf(seeds: Int32Array, at: number, key: number): number {
  return (Math.imul(key, seeds[at]) + seeds[at + 1]) | 0;
}

function nextToReach(seeds: Int32Array, from: number, key: number, least: number): number {
  const { length } = seeds;
  let at = from | 0;
  while (at < length && drawOf(seeds, at, key) < (least | 0)) at += 2;
  return at;
}

function seedsOf(endpoints: readonly Endpoint[]): Int32Array {
  const seeds = new Int32Array(endpoints.length * 2);
  endpoints.forEach(({ backend }, at) => {
    seeds[at * 2] = hashText(backend.address, 1) | 1;
    seeds[at * 2 + 1] = hashText(backend.address, 2);
  });
  return seeds;
}

/** Routers of all releases must agree on it. FNV-1a, and then MurmurHash3's finaliser. */
export function hashText(text: string, seed = 0): number {
  let hash = 0x811c9dc5 ^ Math.imul(seed, 0x9e3779b1);
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x01000193);
  hash = Math.imul(hash ^ (hash >>> 16), 0x85ebca6b);
  hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
  return hash ^ (hash >>> 16);
}
