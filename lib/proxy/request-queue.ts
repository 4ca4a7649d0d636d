// Where requests wait while their app restarts.
import { hasContent, type RequestHead } from "../protocols/http/message.js";
import type { Backend } from "../routing/backend.js";
import type { TableChange } from "../routing/changes.js";
import type { Route } from "../routing/route.js";
import { clock } from "../base/clock.js";
import { onEveryTick } from "../base/ticks.js";
import type { Proxy } from "./sides.js";

const KIB = 1024;
/** What a worker sets aside for requests that wait. One route may have half. */
const ROOM_BYTES = 128 * KIB * KIB;
const EXCHANGE_BYTES = 8 * KIB;
/** As much as `HeldBody` takes, and the read that overfills it. */
const MOST_BODY_BYTES = 128 * KIB;
/** An app that has just started has a short queue for connections, and one that overflows it loses a second. */
const WAVE = 100;
const WAVE_MS = 20;
/** How late the master may be in saying that a route is no longer waited for. */
const MASTER_GRACE_MS = 3000;

export interface Guest {
  readonly request: RequestHead;
  /** It has left the room, and is to be routed again. */
  onCalled(): void;
  onException(error: unknown): void;
}

/** One request's wait. It may enter the room several times, but has its time only once. */
export class QueuedRequest {
  readonly since = clock.now;
  readonly bytes: number;
  /** Null while it is out of the room. */
  queue: Queue | null = null;
  isCounted = false;
  /** The route towards whose limits it counts. */
  admittedTo: string;

  constructor(
    readonly guest: Guest,
    readonly firstRoute: string,
    readonly until: number,
  ) {
    this.admittedTo = firstRoute;
    const { request } = guest;
    const body = !hasContent(request) ? 0 : request.bodyLength < 0 ? Infinity : request.bodyLength;
    this.bytes = EXCHANGE_BYTES + request.fields.textLength + Math.min(body, MOST_BODY_BYTES);
  }

  /** A wait that began after the route's loss ends at the master's word, since only then may another route match. */
  limitFor(refuser: Backend | null): number {
    return refuser === null && !this.isCounted ? this.until + MASTER_GRACE_MS : this.until;
  }
}

/** Those who wait for one route. */
class Queue {
  bytes = 0;
  /** Oldest first. Those who have been called are in the room's `called` instead. */
  readonly stays = new Set<QueuedRequest>();
  /** The route's backends that were refusing when the last of them came. Empty if the route has none. */
  refusers: Backend[] = [];

  constructor(readonly route: string) {}
}

export class RequestQueue {
  private readonly queues = new Map<string, Queue>();
  private readonly called = new Set<QueuedRequest>();
  private bytes = 0;
  private wave: NodeJS.Timeout | null = null;

  constructor(
    private readonly proxy: Pick<Proxy, "counters" | "warn">,
    private readonly mostBytes = ROOM_BYTES,
  ) {
    onEveryTick(() => this.lookAtRefusers());
  }

  /** Returns whether there was a place. */
  enter(stay: QueuedRequest, { key: route, endpoints }: Route, refuser: Backend | null): boolean {
    const queue = this.queues.get(route) ?? new Queue(route);
    // One that was let in before holds no more now than it did then, and is not turned out for a newcomer.
    const isFull = this.bytes + stay.bytes > this.mostBytes || queue.bytes + stay.bytes > this.mostBytes / 2;
    if (isFull && !stay.isCounted) {
      this.proxy.warn("too many requests wait for an endpoint", { route });
      return false;
    }
    this.queues.set(route, queue);
    queue.stays.add(stay);
    queue.refusers = refuser === null ? [] : [refuser, ...endpoints.map(({ backend }) => backend).filter(isRefusing)];
    queue.bytes += stay.bytes;
    this.bytes += stay.bytes;
    stay.queue = queue;
    if (stay.isCounted) return true;
    stay.isCounted = true;
    this.proxy.counters.occurrences.add("request_waited");
    const cause = refuser === null ? "the route has none" : `${refuser.address} takes no connections`;
    this.proxy.warn("requests wait for an endpoint", { route, cause });
    return true;
  }

  leave(stay: QueuedRequest): void {
    const { queue } = stay;
    if (queue === null) return;
    stay.queue = null;
    if (!queue.stays.delete(stay)) this.called.delete(stay);
    queue.bytes -= stay.bytes;
    this.bytes -= stay.bytes;
    if (queue.bytes === 0) this.queues.delete(queue.route);
  }

  /** Nobody is routed until later, so a route's options are in place along with its endpoint. */
  onChange(change: TableChange): void {
    if (this.queues.size === 0) return;
    const routes = change.op === "put" ? change.routes : change.op === "vacancy" ? [change.route] : [];
    for (const route of routes) {
      const queue = this.queues.get(route);
      if (queue !== undefined) this.call(queue, Infinity);
    }
  }

  /** Nothing says when a backend listens again, so one request at a time finds out for the rest. */
  private lookAtRefusers(): void {
    for (const queue of this.queues.values()) {
      if (queue.refusers.length > 0) this.call(queue, queue.refusers.every(isRefusing) ? 1 : Infinity);
    }
  }

  private call({ stays }: Queue, count: number): void {
    for (const stay of stays) {
      if (count-- === 0) break;
      stays.delete(stay);
      this.called.add(stay);
    }
    if (this.called.size > 0) this.wave ??= setTimeout(() => this.letOut());
  }

  private letOut(): void {
    let left = WAVE;
    clock.update();
    for (const stay of this.called) {
      if (left-- === 0) break;
      this.leave(stay);
      try {
        stay.guest.onCalled();
      } catch (error) {
        stay.guest.onException(error);
      }
    }
    this.wave = this.called.size > 0 ? setTimeout(() => this.letOut(), WAVE_MS) : null;
  }
}

function isRefusing({ refusingSince }: Backend): boolean {
  return refusingSince !== null;
}
