import type { UpstreamListener } from "../sides.js";
import { connect, constants, type ClientHttp2Session, type Settings } from "node:http2";
import type { Failure } from "../failures.js";
import type { Proxy } from "../proxy.js";
import { CONNECTION_WINDOW, engineOptions } from "../../protocols/http2/engine-options.js";
import { Frame, FrameWatcher, PREFACE, type FrameEvents } from "../../protocols/http2/frame-watcher.js";
import { GoAwayFinder } from "../../protocols/http2/goaway-finder.js";
import { clock } from "../../base/clock.js";
import { LinkDuplex, type DuplexOwner } from "../../transport/link-duplex.js";
import { TLS_REFUSED, type Fault, type Link } from "../../transport/transport.js";
import { Http2Upstream } from "./http2-upstream.js";

/** Well short of the 2^30 stream ids that a connection has. */
const MAX_REQUESTS = 100_000_000;
/** Servers take a hundred or so reset or rejected streams for an attack, and end the connection with every client's streams on it. */
const MAX_ABORTS = 64;

export interface SessionOwner {
  onSessionReady(session: Http2Session): void;
  /** It ended before it was ready. */
  onDialFailed(failure: Failure, detail: string): void;
}

/** One HTTP/2 connection to a backend. It is ready when the backend's settings have come. */
export class Http2Session implements DuplexOwner, FrameEvents {
  readonly engine: ClientHttp2Session;
  /** By stream id. */
  readonly streams = new Map<number, Http2Upstream>();
  /** How the connection ended: undefined while it has not, and null for a FIN. */
  ending: Fault | null | undefined;
  /** The backend has said that it did nothing with the streams after this one. */
  lastProcessed = Infinity;
  capacity = 0;
  private readonly socket: LinkDuplex;
  private readonly watcher = new FrameWatcher(this, 0);
  private readonly goAways = new GoAwayFinder((code) => this.onGoAwaySent(code), PREFACE.length);
  private state: "new" | "greeted" | "ready" | "retired" | "closed" = "new";
  private served = 0;
  private aborts = 0;
  private idleSince = clock.now;
  private heardAt = clock.now;

  constructor(
    readonly proxy: Proxy,
    readonly link: Link,
    readonly scheme: "http" | "https",
    /** What the backend's name stood for when this connection was made. */
    readonly ips: readonly string[],
    private readonly owner: SessionOwner,
  ) {
    const { responseHead, streams } = proxy.settings.limits;
    const socket = (this.socket = new LinkDuplex(link, this));
    const options = engineOptions(responseHead, streams, { enablePush: false });
    this.engine = connect(`${scheme}://backend`, { ...options, createConnection: () => socket });
    // After a GOAWAY the engine only ends its side, and would wait for the backend for ever.
    socket.on("error", () => {}).on("finish", () => socket.destroy());
    this.engine.on("error", () => {});
    this.engine.on("close", () => this.guarded(() => this.onClosed()));
    this.engine.on("goaway", (_code: number, lastProcessed: number) => (this.lastProcessed = lastProcessed));
    this.engine.on("remoteSettings", ({ maxConcurrentStreams }: Settings) => {
      this.capacity = Math.min(maxConcurrentStreams ?? streams, streams);
      if (this.state === "greeted" && !this.engine.destroyed) this.guarded(() => this.onReady());
    });
  }

  get hasRoom(): boolean {
    const { engine } = this;
    const isOpen = this.state === "ready" && this.ending === undefined && !engine.closed && !engine.destroyed;
    return isOpen && this.streams.size < this.capacity;
  }

  get isClosed(): boolean {
    return this.state === "closed";
  }

  /** Its `sendHead` must follow at once, since only then is its room taken. */
  serve(exchange: UpstreamListener, wasPooled: boolean): Http2Upstream {
    if (++this.served === MAX_REQUESTS) this.retire();
    return new Http2Upstream(this, exchange, wasPooled);
  }

  /** It takes no more streams, and closes after its last. */
  retire(): void {
    if (this.state === "ready") this.state = "retired";
  }

  onStreamAborted(openedAt: number): void {
    // A host that vanished says nothing, and a steady flow of requests would keep its connection from ever idling out.
    const mayBeDead = this.heardAt <= openedAt && clock.now - openedAt >= this.silenceLimit;
    if (++this.aborts === MAX_ABORTS || mayBeDead) this.retire();
  }

  private get silenceLimit(): number {
    const { connect, response } = this.proxy.settings.timeouts;
    return Math.min(connect, response);
  }

  onStreamClosed(id: number): void {
    this.streams.delete(id);
    this.idleSince = clock.now;
  }

  isIdleSince(time: number): boolean {
    return this.streams.size === 0 && (this.idleSince <= time || this.state === "retired");
  }

  cancel(): void {
    this.state = "closed";
    this.engine.destroy();
    // The engine has this long to write its last frames.
    setImmediate(() => this.socket.destroy());
  }

  private onReady(): void {
    this.state = "ready";
    this.engine.setLocalWindowSize(CONNECTION_WINDOW);
    this.owner.onSessionReady(this);
  }

  private onClosed(): void {
    const { ending } = this;
    if (ending === TLS_REFUSED) this.close("backend_refused_certificate", "");
    else this.close("connect_failed", ending ?? "it closed without HTTP/2 settings");
  }

  /** The failure matters only if it was never ready. */
  private close(failure: Failure, detail: string): void {
    const wasAwaited = this.state === "new" || this.state === "greeted";
    this.cancel();
    if (wasAwaited) this.owner.onDialFailed(failure, detail);
  }

  private guarded(action: () => void): void {
    clock.update();
    try {
      action();
    } catch (error) {
      this.onException(error);
    }
  }

  screen(bytes: Buffer): number {
    this.heardAt = clock.now;
    return this.isClosed ? 0 : this.watcher.follow(bytes);
  }

  onOutput(bytes: Buffer): void {
    this.goAways.follow(bytes);
  }

  private onGoAwaySent(code: number): void {
    if (code === constants.NGHTTP2_NO_ERROR) return;
    this.retire();
    setImmediate(() => this.guarded(() => this.close("backend_not_http2", `HTTP/2 error ${code}`)));
  }

  onFrame(type: Frame): boolean {
    if (this.state !== "new") return true;
    // Every HTTP/2 server starts with SETTINGS. The engine would wait for the 4 MB frame that "HTT" announces.
    if (type === Frame.Settings) this.state = "greeted";
    else this.close("backend_not_http2", "");
    return !this.isClosed;
  }

  onFieldBlock(id: number, fields: number): void {
    this.streams.get(id)?.fieldCounts.push(fields);
  }

  onStreamEnd(id: number): void {
    this.streams.get(id)?.onStreamEnd();
  }

  onLinkLost(fault: Fault | null): void {
    if (this.ending === undefined) this.ending = fault;
  }

  onException(error: unknown): void {
    this.proxy.reportException(error);
    this.close("internal_error", "");
  }
}
