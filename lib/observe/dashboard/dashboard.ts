import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { WebSocketServer } from "ws";
import { RECENT_EVENTS } from "../../base/log.js";
import type { LoggedEvent } from "../../base/recent-events.js";
import type { Asset } from "../status-server.js";
import type { Counts } from "../counters.js";
import { readAssets } from "./assets.js";
import { ViewerSet } from "./viewer-set.js";
import type { DashboardSource } from "./source.js";
import { type SavedTimeline, STEP_MS, Timeline } from "./timeline.js";

const MAX_VIEWERS = 32;
/** Room for a view with a long route name in it. */
const MAX_MESSAGE_BYTES = 8 * 1024;

/** Passed to the next master in an upgrade, so its field names must not change. */
export interface SavedDashboard {
  timeline: SavedTimeline;
  events: LoggedEvent[];
  websockets: number;
}

/** The page at `/` of the status server, and its feed. While nobody looks, it only keeps the charts' points. */
export class Dashboard {
  assets = new Map<string, Asset>();
  private readonly timeline = new Timeline(performance.now(), this.source.isError);
  private readonly sockets = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_MESSAGE_BYTES,
  });
  private viewers: ViewerSet | null = null;
  private timer: NodeJS.Timeout | undefined;
  /** The count to chart during an upgrade, when a moving WebSocket may be counted by both workers or by neither. */
  private held: { websockets: number | null } | null = null;

  constructor(private readonly source: DashboardSource) {}

  start(): void {
    this.assets = readAssets(this.source.log);
    this.timer = setInterval(() => this.tick(), STEP_MS).unref();
  }

  save(): SavedDashboard {
    const timeline = this.timeline.save(performance.now(), Date.now());
    return { timeline, events: RECENT_EVENTS.newestFirst, websockets: this.source.traffic.openWebSockets() };
  }

  /** Called in the new master of an upgrade, even if nothing was saved. `onUpgraded` must follow. */
  restore(saved: SavedDashboard | undefined): void {
    this.timeline.restore(saved?.timeline, performance.now(), Date.now());
    this.timer?.refresh();
    RECENT_EVENTS.merge(saved?.events ?? []);
    this.held = { websockets: saved?.websockets ?? null };
  }

  async onUpgraded(): Promise<void> {
    await this.source.workers.sync();
    this.held = null;
  }

  /** Pages connect again by themselves, and so reach the next master. */
  disconnectViewers(): void {
    this.viewers?.disconnect();
  }

  get isFull(): boolean {
    return (this.viewers?.size ?? 0) >= MAX_VIEWERS;
  }

  add(pid: number, counts: Counts): void {
    this.timeline.add(pid, counts, performance.now());
    this.viewers?.add(counts);
  }

  forgetWorker(pid: number): void {
    this.timeline.forgetWorker(pid);
  }

  feed(request: IncomingMessage, socket: Duplex, head: Buffer, isStillAuthorised: () => boolean): void {
    this.sockets.handleUpgrade(request, socket, head, (webSocket) => {
      this.viewers ??= new ViewerSet(this.source, this.timeline, () => (this.viewers = null));
      this.viewers.admit(webSocket, isStillAuthorised);
    });
  }

  private tick(): void {
    const now = performance.now();
    this.timeline.advance(now, Date.now(), this.held ? this.held.websockets : this.source.traffic.openWebSockets());
    this.viewers?.tick(now);
  }
}
