import type { AbandonedWait } from "../../../observe/long-waits.js";
import type { EndpointFailure } from "../../../observe/request-feed.js";
import { Column, type Counts, NONE } from "../../../observe/counters.js";
import { BoundedMap } from "../../../base/bounded-map.js";

export const NOT_ANSWERING = "not_answering";

const MIN_CLIENTS = 3;
const MIN_SILENCE_MS = 3000;
/** How long a client that left, or a slow answer, counts. */
const MEMORY_MS = 300_000;
/**
 * A wait must exceed the resource's slowest recent answer by this factor, since long polls give up at about that time.
 */
const SLOW_ANSWER_MARGIN = 1.5;
const MAX_ENDPOINTS = 20_000;
const MAX_RESOURCES = 2000;

/** The requests that clients have abandoned at an endpoint since it last answered. */
interface AbandonStreak {
  clients: number;
  longestMs: number;
  began: number;
  firstLeft: number;
  lastLeft: number;
  /**
   * One request was for a page, or began after another was abandoned. Otherwise they may be long polls closed together.
   */
  isConfirmed: boolean;
}

export type SlowResources = Map<string, { ms: number; time: number }>;

/** Finds the endpoints that take requests and answer none, though no timeout of the router's has passed. */
export class HangDetector {
  /** Each resource's slowest recent answer. A similar wait there is not a sign of a hang. */
  readonly slowResources: SlowResources = new BoundedMap(MAX_RESOURCES);
  private readonly answeredAt = new BoundedMap<number>(MAX_ENDPOINTS);
  private readonly streaks = new BoundedMap<AbandonStreak>(MAX_ENDPOINTS);

  onCounts({ endpoints, rows, slowAnswers = [] }: Counts, time: number): void {
    const hasAnswered = new Uint8Array(endpoints.length);
    for (let at = 0; at < rows.length; at += Column.Width) {
      const endpoint = rows[at + Column.Endpoint];
      if (endpoint !== NONE && isAnswer(rows[at + Column.Status])) hasAnswered[endpoint] = 1;
    }
    endpoints.forEach(({ address }, index) => {
      if (!hasAnswered[index]) return;
      this.answeredAt.set(address, Math.max(time, this.answeredAt.get(address) ?? 0));
      this.streaks.delete(address);
    });
    for (const { resource, ms } of slowAnswers) {
      if (ms * SLOW_ANSWER_MARGIN >= this.usualWait(resource, time)) this.slowResources.set(resource, { ms, time });
    }
  }

  /** Returns a failure to record for the endpoint, if this request shows that it hangs. */
  onAbandoned({ address, resource, ms, time, isPage }: AbandonedWait): EndpointFailure | null {
    const began = time - ms;
    if ((this.answeredAt.get(address) ?? -Infinity) >= began) return null;
    if (!isPage && ms <= this.usualWait(resource, time) * SLOW_ANSWER_MARGIN) return null;
    let streak = this.streaks.get(address);
    if (!streak || began - streak.lastLeft > MEMORY_MS) {
      streak = { clients: 0, longestMs: 0, began, firstLeft: time, lastLeft: time, isConfirmed: false };
    }
    this.streaks.set(address, streak);
    streak.clients++;
    streak.longestMs = Math.max(streak.longestMs, ms);
    streak.began = Math.min(streak.began, began);
    streak.lastLeft = time;
    streak.isConfirmed ||= isPage || began >= streak.firstLeft;
    if (!streak.isConfirmed || streak.clients < MIN_CLIENTS || time - streak.began < MIN_SILENCE_MS) return null;
    const detail = `${streak.clients} clients left after waiting up to ${(streak.longestMs / 1000).toFixed(1)} s`;
    return { time, cause: NOT_ANSWERING, detail, status: null, isGrave: false };
  }

  private usualWait(resource: string, now: number): number {
    const slow = this.slowResources.get(resource);
    return slow && now - slow.time <= MEMORY_MS ? slow.ms : 0;
  }
}

/** The app sent a head, and no error. From 499 on, the status may be the router's. */
export function isAnswer(status: number): boolean {
  return status < 499;
}
