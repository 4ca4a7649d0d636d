import { type Binding, isLive, type LiveSource } from "./route.js";

/**
 * Finds the bindings whose time is up, at a cost that does not depend on how many others there are: bindings with the same
 * TTL wait in one queue, and a heartbeat moves a binding to its back.
 */
export class Expiry {
  private readonly queues: Record<LiveSource, Map<number, Set<Binding>>> = { bus: new Map(), lease: new Map() };

  constructor(private readonly routeTtl: number) {}

  /** In milliseconds. */
  ttlOf({ registration: { ttl } }: Binding): number {
    return ttl > 0 ? Math.min(ttl * 1000, this.routeTtl) : this.routeTtl;
  }

  track(binding: Binding, now: number): void {
    binding.renewedAt = now;
    // A stale TLS endpoint is harmless, since its certificate tells whether the port has a new owner.
    if (binding.source !== "bus" || !binding.registration.endpoint.tls) this.enqueue(binding, now);
  }

  enqueue(binding: Binding, now: number): void {
    if (!isLive(binding.source)) return;
    binding.renewedAt = now;
    const queues = this.queues[binding.source];
    const queue = queues.get(this.ttlOf(binding));
    if (queue) queue.add(binding);
    else queues.set(this.ttlOf(binding), new Set([binding]));
  }

  forget(binding: Binding): void {
    if (isLive(binding.source)) this.queues[binding.source].get(this.ttlOf(binding))?.delete(binding);
  }

  holdsAny(source: LiveSource): boolean {
    return [...this.queues[source].values()].some((queue) => queue.size > 0);
  }

  *due(source: LiveSource, now: number): Generator<Binding> {
    for (const [ttl, queue] of this.queues[source]) {
      for (const binding of queue) {
        if (binding.renewedAt + ttl > now) break;
        yield binding;
      }
      if (queue.size === 0) this.queues[source].delete(ttl);
    }
  }

  *bindings(source: LiveSource): Generator<Binding> {
    for (const queue of this.queues[source].values()) yield* queue;
  }

  /** Puts the queues in order again, after `renewedAt` has been set from outside. */
  reorder(source: LiveSource): void {
    for (const [ttl, queue] of this.queues[source]) {
      this.queues[source].set(ttl, new Set([...queue].sort((one, other) => one.renewedAt - other.renewedAt)));
    }
  }

  restart(source: LiveSource, now: number): void {
    for (const binding of this.bindings(source)) binding.renewedAt = now;
  }
}
