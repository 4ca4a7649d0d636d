import type { ClientConnection, ClientConnections, Idleness } from "../../proxy/downstream/client-connections.js";
import { clock } from "../../base/clock.js";
import { TICK_MS } from "../../base/ticks.js";
import type { Pools } from "../../proxy/upstream/pools.js";

/** For Node's own descriptors, the logs, and one more round of accepts. */
const RESERVED_FILES = 64;
/** A client that has been quiet for less is likely to have its request on the way. */
const MIN_QUIET_MS = 500;
/** Room is made for this share of the limit at once, so that the search is seldom. */
const SPARE_SHARE = 1 / 32;

/** Knows how near a worker is to its file limit, and makes room by closing what does no work. */
export class Shedder {
  private readonly budget: number;
  private readonly spare: number;
  /** After a search that closed too few, wait: another right away would find no more. */
  private readonly cooldownUntil = { clients: 0, links: 0 };

  constructor(
    private readonly clients: ClientConnections,
    private readonly pools: Pools,
    fileLimit: number,
  ) {
    this.budget = fileLimit - RESERVED_FILES;
    this.spare = Math.max(Math.floor(this.budget * SPARE_SHARE), 0);
  }

  get isFull(): boolean {
    return this.clients.clientCount > 0 && (this.excessClients >= 0 || this.excessLinks >= 0);
  }

  /** Clients may use half the budget, so that each has a descriptor left for its backend. */
  private get excessClients(): number {
    return this.clients.clientCount - this.budget / 2;
  }

  private get excessLinks(): number {
    return this.clients.proxy.transport.openLinks() - this.budget;
  }

  /** So that the worker can go on accepting. */
  makeRoomForClient(): void {
    if (this.excessClients >= 0) this.shed("clients", Math.floor(this.excessClients) + 1);
    this.makeRoomForLink();
  }

  /** Streams, or pools full of connections to other backends, can use up what was kept for a request's backend. */
  makeRoomForLink(): void {
    const { excessLinks } = this;
    if (excessLinks >= 0) this.shed("links", excessLinks + 1);
  }

  private shed(shortOf: "clients" | "links", needed: number): void {
    if (clock.now < this.cooldownUntil[shortOf]) return;
    const wanted = needed + this.spare;
    let closed = this.closeClients("between requests", wanted);
    if (closed < needed && shortOf === "links") closed += this.closeUnused();
    if (closed < needed) closed += this.closeClients("before a request", wanted - closed);
    if (closed < needed) this.cooldownUntil[shortOf] = clock.now + TICK_MS / 2;
  }

  /** Those that have waited longest go first. */
  private closeClients(idleness: Idleness, most: number): number {
    const isSpare = (one: ClientConnection): boolean =>
      one.idleness === idleness && clock.now - one.idleSince >= MIN_QUIET_MS;
    const chosen = this.clients.open
      .all()
      .filter(isSpare)
      .sort((a, b) => a.idleSince - b.idleSince)
      .slice(0, most);
    for (const connection of chosen) connection.shed();
    if (chosen.length > 0) this.clients.proxy.transport.flush();
    return this.count(chosen.length);
  }

  private closeUnused(): number {
    const { transport } = this.clients.proxy;
    const closed = this.pools.closeIdleSince(Infinity) + transport.closeLingering();
    transport.flush();
    return this.count(closed);
  }

  private count(closed: number): number {
    const { proxy } = this.clients;
    proxy.counters.occurrences.add("idle_shed", closed);
    if (closed > 0) proxy.warn("closing idle connections near the file limit", { limit: this.budget + RESERVED_FILES });
    return closed;
  }
}
