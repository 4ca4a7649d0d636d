import type { AbandonedWait } from "../../../observe/long-waits.js";
import type { Trouble } from "../../../observe/request-feed.js";
import { Column, type Counts, NONE } from "../../../observe/counters.js";
import { Latest } from "../../../registry/latest.js";

export const NOT_ANSWERING = "not_answering";

const LEAST_CLIENTS = 3;
const LEAST_SILENCE_MS = 3000;
/** How long a client that left, or a slow answer, counts. */
const MEMORY_MS = 300_000;
/** A long poll's client leaves at about the time at which its answer is due. */
const SLOW_ANSWER_MARGIN = 1.5;
const MOST_ENDPOINTS = 20_000;
const MOST_RESOURCES = 2000;

/** The clients that have left an endpoint since it last answered. */
interface Silence {
  clients: number;
  longestMs: number;
  began: number;
  firstLeft: number;
  lastLeft: number;
  /** One asked for a page, or came after another had left. Else they may be long polls that were closed together. */
  isConfirmed: boolean;
}

export type SlowResources = Map<string, { ms: number; time: number }>;

/** Finds the endpoints that take requests and answer none, though no timeout of the router's has passed. */
export class HangDetector {
  /** The longest that each has lately taken to answer. A wait like it is ordinary there. */
  readonly slowResources: SlowResources = new Latest(MOST_RESOURCES);
  private readonly answeredAt = new Latest<number>(MOST_ENDPOINTS);
  private readonly silences = new Latest<Silence>(MOST_ENDPOINTS);

  onCounts({ endpoints, rows, slowAnswers = [] }: Counts, time: number): void {
    const hasAnswered = new Uint8Array(endpoints.length);
    for (let at = 0; at < rows.length; at += Column.Width) {
      const endpoint = rows[at + Column.Endpoint];
      if (endpoint !== NONE && isAnswer(rows[at + Column.Status])) hasAnswered[endpoint] = 1;
    }
    endpoints.forEach(({ address }, place) => {
      if (!hasAnswered[place]) return;
      this.answeredAt.set(address, Math.max(time, this.answeredAt.get(address) ?? 0));
      this.silences.delete(address);
    });
    for (const { resource, ms } of slowAnswers) {
      if (ms * SLOW_ANSWER_MARGIN >= this.usualWait(resource, time)) this.slowResources.set(resource, { ms, time });
    }
  }

  /** Returns the endpoint's trouble, if this shows it to hang. */
  onAbandoned({ address, resource, ms, time, isPage }: AbandonedWait): Trouble | null {
    const began = time - ms;
    if ((this.answeredAt.get(address) ?? -Infinity) >= began) return null;
    if (!isPage && ms <= this.usualWait(resource, time) * SLOW_ANSWER_MARGIN) return null;
    let silence = this.silences.get(address);
    if (!silence || began - silence.lastLeft > MEMORY_MS) {
      silence = { clients: 0, longestMs: 0, began, firstLeft: time, lastLeft: time, isConfirmed: false };
    }
    this.silences.set(address, silence);
    silence.clients++;
    silence.longestMs = Math.max(silence.longestMs, ms);
    silence.began = Math.min(silence.began, began);
    silence.lastLeft = time;
    silence.isConfirmed ||= isPage || began >= silence.firstLeft;
    if (!silence.isConfirmed || silence.clients < LEAST_CLIENTS || time - silence.began < LEAST_SILENCE_MS) return null;
    const detail = `${silence.clients} clients left after waiting up to ${(silence.longestMs / 1000).toFixed(1)} s`;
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
