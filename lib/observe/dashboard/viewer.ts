import type { WebSocket } from "ws";
import * as z from "zod";
import type { Point, Sections, View } from "./protocol.js";
import type { Found } from "./route-search.js";

/** With this much unsent, a viewer is passed over. Its next update makes up for those that it missed. */
const MAX_UNSENT_BYTES = 64 * 1024;
const PING_EVERY_MS = 15_000;
/** Far more than typing brings. */
const MAX_MESSAGES_A_TICK = 50;
const POLICY_VIOLATION = 1008;
const SERVICE_RESTART = 1012;

const viewSchema = z.object({
  search: z.string().max(256).default(""),
  sort: z.enum(["state", "name", "endpoints", "requests", "errors", "latency", "websockets"]).default("state"),
  descending: z.boolean().default(true),
  page: z.number().int().min(0).default(0),
  route: z.string().nullable().default(null),
}) satisfies z.ZodType<View>;

/** One open page: what it looks at, and what it has been sent. */
export class Viewer {
  view: View = viewSchema.parse({});
  /** The latest search, and the view that it was for. */
  result: { view: View; found: Found } | null = null;
  searchedAt = 0;
  pointsSeen = 0;
  private readonly sent = new Map<string, string>();
  private messages = 0;
  private pingedAt = performance.now();
  private hasAnswered = true;

  constructor(
    private readonly socket: WebSocket,
    private readonly isStillAuthorised: () => boolean,
    onView: () => void,
  ) {
    socket.on("error", () => socket.terminate());
    socket.on("pong", () => (this.hasAnswered = true));
    socket.on("ping", () => this.withinRate());
    socket.on("message", (data: Buffer) => {
      if (!this.withinRate()) return;
      try {
        this.view = viewSchema.parse(JSON.parse(data.toString()));
      } catch {
        return socket.close(POLICY_VIOLATION, "the feed takes only a view, as JSON");
      }
      onView();
    });
  }

  get isKeepingUp(): boolean {
    return this.socket.readyState === this.socket.OPEN && this.socket.bufferedAmount < MAX_UNSENT_BYTES;
  }

  /** Drops a viewer that has gone, has stopped reading, or would no longer be let in. */
  check(now: number): void {
    this.messages = 0;
    if (!this.isStillAuthorised()) return this.socket.terminate();
    if (now - this.pingedAt < PING_EVERY_MS) return;
    if (!this.hasAnswered) return this.socket.terminate();
    this.hasAnswered = false;
    this.pingedAt = now;
    this.socket.ping();
  }

  disconnect(): void {
    this.socket.close(SERVICE_RESTART);
  }

  /** Sends an `Update`. */
  send(points: Point[], sections: Partial<Sections>): void {
    let update = `{"now":${Date.now()},"points":${JSON.stringify(points)}`;
    for (const [name, section] of Object.entries(sections)) {
      const json = JSON.stringify(section);
      if (json === undefined || json === this.sent.get(name)) continue;
      this.sent.set(name, json);
      update += `,"${name}":${json}`;
    }
    this.socket.send(`${update}}`);
  }

  private withinRate(): boolean {
    if (++this.messages > MAX_MESSAGES_A_TICK) this.socket.terminate();
    return this.messages <= MAX_MESSAGES_A_TICK;
  }
}
