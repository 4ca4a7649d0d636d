import { Column } from "./column.js";
import { HashIndex } from "./hash-index.js";
import { Ids } from "./ids.js";
import { TextPool } from "./text-pool.js";
import { TextStore } from "./text-store.js";

/** Who can hold an endpoint on a route. When several hold the same one, the first of these describes it. */
const SOURCES = ["config", "added", "lease", "bus"] as const;
export type Source = (typeof SOURCES)[number];

/** What is true of a binding. The lowest two bits of its flags are its source. */
export const enum Flag {
  /** No earlier source holds its endpoint on its route. */
  Primary = 4,
  HasPolicy = 8,
  /** A start took it from the disk, and no heartbeat has renewed it. */
  Unconfirmed = 16,
  /** Its latest message named a balancing. One that names none leaves the route's as it is. */
  NamesBalancing = 32,
}
const SOURCE_MASK = 3;

/**
 * Which source holds which address on which route, all as ids in columns. A route's id is that of its key. Its bindings
 * form a ring, in which those of one address stand together.
 */
export class BindingTable {
  readonly keys = new TextPool();
  readonly addresses = new TextPool();
  readonly registrations = new TextStore();
  readonly ids = new Ids();
  /** Pairs of a route and an address. */
  pairs = 0;

  // By route.
  readonly first = new Column();
  readonly endpointCount = new Column();

  // Registrations that may have gone since.
  private readonly latestAtAddress = new Column();
  private latest = 0;

  // By binding.
  readonly route = new Column();
  readonly address = new Column();
  readonly registration = new Column();
  readonly renewedAt = new Column(Float64Array);
  readonly confirmedAt = new Column(Float64Array);
  private readonly flags = new Column();
  private readonly next = new Column();
  private readonly previous = new Column();
  private readonly byPair = new HashIndex();

  sourceOf(id: number): Source {
    return SOURCES[this.flags.get(id) & SOURCE_MASK];
  }

  has(id: number, flag: Flag): boolean {
    return (this.flags.get(id) & flag) !== 0;
  }

  mark(id: number, flag: Flag, isOn: boolean): void {
    this.flags.set(id, isOn ? this.flags.get(id) | flag : this.flags.get(id) & ~flag);
  }

  /** The binding of `source`, or without one the primary binding. 0 if there is none. */
  find(route: number, address: number, source?: Source): number {
    if (address === 0) return 0;
    let best = 0;
    for (let id = this.byPair.first(this.hashOf(route, address)); id !== 0; id = this.byPair.next(id)) {
      if (this.route.get(id) !== route || this.address.get(id) !== address) continue;
      if (this.sourceOf(id) === source) return id;
      if (!source && (best === 0 || this.rankOf(id) < this.rankOf(best))) best = id;
    }
    return best;
  }

  /** The route's next binding, or 0 after its last. */
  after(id: number): number {
    const next = this.next.get(id);
    return next === this.first.get(this.route.get(id)) ? 0 : next;
  }

  /**
   * Returns an id with one more use. An endpoint's routes mostly say the same of it, and so do endpoints that give
   * nothing but an address. These share one text.
   */
  addRegistration(address: number, text: string): number {
    const { registrations } = this;
    const same = [this.latestAtAddress.get(address), this.latest].find((id) => registrations.textOf(id) === text);
    this.latest = same ? registrations.retain(same) : registrations.add(text);
    this.latestAtAddress.set(address, this.latest);
    return this.latest;
  }

  /** `address` and `registration` are ids. */
  add(route: number, source: Source, address: number, registration: number): number {
    const primary = this.find(route, address);
    const id = this.ids.take();
    this.route.set(id, route);
    this.address.set(id, this.addresses.retain(address));
    this.registration.set(id, this.registrations.retain(registration));
    this.flags.set(id, SOURCES.indexOf(source));
    this.byPair.add(id, this.hashOf(route, address));
    this.linkAfter(primary || this.previous.get(this.first.get(route)), id);
    if (primary === 0) this.countEndpoint(route, 1);
    else if (this.rankOf(primary) < this.rankOf(id)) return id;
    else this.mark(primary, Flag.Primary, false);
    this.mark(id, Flag.Primary, true);
    return id;
  }

  setRegistration(id: number, registration: number): void {
    this.registrations.retain(registration);
    this.registrations.release(this.registration.get(id));
    this.registration.set(id, registration);
  }

  remove(id: number): void {
    const route = this.route.get(id);
    const address = this.address.get(id);
    this.unlink(id);
    this.byPair.delete(id);
    const primary = this.find(route, address);
    if (primary === 0) this.countEndpoint(route, -1);
    else this.mark(primary, Flag.Primary, true);
    this.addresses.release(address);
    this.registrations.release(this.registration.get(id));
    this.flags.set(id, 0);
    this.ids.free(id);
  }

  private rankOf(id: number): number {
    return this.flags.get(id) & SOURCE_MASK;
  }

  private hashOf(route: number, address: number): number {
    return (this.keys.hashOf(route) + this.addresses.hashOf(address)) | 0;
  }

  private countEndpoint(route: number, step: 1 | -1): void {
    this.endpointCount.add(route, step);
    this.pairs += step;
  }

  private linkAfter(previous: number, id: number): void {
    if (previous === 0) this.first.set(this.route.get(id), id);
    const next = previous === 0 ? id : this.next.get(previous);
    this.join(previous || id, id);
    this.join(id, next);
  }

  private unlink(id: number): void {
    const route = this.route.get(id);
    const next = this.next.get(id);
    if (this.first.get(route) === id) this.first.set(route, next === id ? 0 : next);
    this.join(this.previous.get(id), next);
  }

  private join(one: number, other: number): void {
    this.next.set(one, other);
    this.previous.set(other, one);
  }
}
