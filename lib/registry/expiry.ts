import { type Claim, isLive, type LiveSource } from "./route.js";

/**
 * Finds the claims whose time is up, at a cost that does not depend on how many others there are: claims with the same
 * TTL wait in one queue, and a heartbeat moves a claim to its back.
 */
export class Expiry {
  private readonly queues: Record<LiveSource, Map<number, Set<Claim>>> = { bus: new Map(), lease: new Map() };

  constructor(private readonly routeTtl: number) {}

  /** In milliseconds. */
  ttlOf({ registration: { ttl } }: Claim): number {
    return ttl > 0 ? Math.min(ttl * 1000, this.routeTtl) : this.routeTtl;
  }

  track(claim: Claim, now: number): void {
    claim.renewedAt = now;
    // A stale TLS endpoint is harmless, since its certificate tells whether the port has a new owner.
    if (claim.source !== "bus" || !claim.registration.endpoint.tls) this.enqueue(claim, now);
  }

  enqueue(claim: Claim, now: number): void {
    if (!isLive(claim.source)) return;
    claim.renewedAt = now;
    const queues = this.queues[claim.source];
    const queue = queues.get(this.ttlOf(claim));
    if (queue) queue.add(claim);
    else queues.set(this.ttlOf(claim), new Set([claim]));
  }

  forget(claim: Claim): void {
    if (isLive(claim.source)) this.queues[claim.source].get(this.ttlOf(claim))?.delete(claim);
  }

  holdsAny(source: LiveSource): boolean {
    return [...this.queues[source].values()].some((queue) => queue.size > 0);
  }

  *due(source: LiveSource, now: number): Generator<Claim> {
    for (const [ttl, queue] of this.queues[source]) {
      for (const claim of queue) {
        if (claim.renewedAt + ttl > now) break;
        yield claim;
      }
      if (queue.size === 0) this.queues[source].delete(ttl);
    }
  }

  *claims(source: LiveSource): Generator<Claim> {
    for (const queue of this.queues[source].values()) yield* queue;
  }

  /** Puts the queues in order again, after `renewedAt` has been set from outside. */
  reorder(source: LiveSource): void {
    for (const [ttl, queue] of this.queues[source]) {
      this.queues[source].set(ttl, new Set([...queue].sort((one, other) => one.renewedAt - other.renewedAt)));
    }
  }

  restart(source: LiveSource, now: number): void {
    for (const claim of this.claims(source)) claim.renewedAt = now;
  }
}
