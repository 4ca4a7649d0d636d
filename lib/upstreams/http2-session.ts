import { connect, type ClientHttp2Session } from "node:http2";
import type { Exchange } from "../exchange/exchange.js";
import type { Failure } from "../exchange/failures.js";
import type { Proxy } from "../exchange/sides.js";
import { CONNECTION_WINDOW, engineOptions } from "../http2/engine-options.js";
import { FrameWatcher, type FrameEvents } from "../http2/frame-watcher.js";
import { clock } from "../transport/clock.js";
import { LinkDuplex, type DuplexOwner } from "../transport/link-duplex.js";
import { TLS_REFUSED, type Fault, type Link } from "../transport/transport.js";
import { Http2Upstream } from "./http2-upstream.js";

/** Well short of the 2^30 stream ids that a connection has. */
const MAX_REQUESTS = 100_000_000;

export interface SessionOwner {
  onSessionReady(session: Http2Session): void;
  /** The failure matters only if it was never ready. */
  onSessionGone(session: Http2Session, failure: Failure, detail: string): void;
}

/** One HTTP/2 connection to a backend. It is ready when the backend's settings have come. */
export class Http2Session implements DuplexOwner, FrameEvents {
  readonly engine: ClientHttp2Session;
  /** By stream id. */
  readonly streams = new Map<number, Http2Upstream>();
  /** How the connection ended: undefined while it has not, and null for a FIN. */
  ending: Fault | null | undefined;
  private readonly socket: LinkDuplex;
  private readonly watcher = new FrameWatcher(this, 0);
  private capacity = 0;
  private served = 0;
  private idleSince = clock.now;
  private isReady = false;

  constructor(
    readonly proxy: Proxy,
    link: Link,
    readonly scheme: "http" | "https",
    /** What the backend's name stood for when this connection was made. */
    readonly ips: readonly string[],
    private readonly owner: SessionOwner,
  ) {
    const { responseHead, streams } = proxy.settings.limits;
    const socket = (this.socket = new LinkDuplex(link, this));
    const options = engineOptions(responseHead, streams, { enablePush: false });
    this.engine = connect(`${scheme}://backend`, { ...options, createConnection: () => socket });
    socket.on("error", () => {});
    this.engine.on("error", () => {});
    this.engine.on("close", () => this.guarded(() => this.onClosed()));
    this.engine.on("remoteSettings", ({ maxConcurrentStreams }) => {
      this.capacity = Math.min(maxConcurrentStreams ?? streams, streams);
      if (!this.isReady && !this.engine.destroyed) this.guarded(() => this.onReady());
    });
  }

  get hasRoom(): boolean {
    const { engine } = this;
    const isOpen = this.ending === undefined && !engine.closed && !engine.destroyed;
    return isOpen && this.streams.size < this.capacity && this.served < MAX_REQUESTS;
  }

  /** Its `sendHead` must follow at once, since only then is its room taken. */
  serve(exchange: Exchange, wasPooled: boolean): Http2Upstream {
    this.served++;
    return new Http2Upstream(this, exchange, wasPooled);
  }

  onStreamClosed(id: number): void {
    this.streams.delete(id);
    this.idleSince = clock.now;
  }

  isIdleSince(time: number): boolean {
    return this.streams.size === 0 && this.idleSince <= time;
  }

  cancel(): void {
    this.engine.destroy();
  }

  private onReady(): void {
    this.isReady = true;
    this.engine.setLocalWindowSize(CONNECTION_WINDOW);
    this.owner.onSessionReady(this);
  }

  private onClosed(): void {
    this.socket.destroy();
    const failure = this.ending === TLS_REFUSED ? "backend_refused_certificate" : "connect_failed";
    this.owner.onSessionGone(this, failure, this.ending ?? "it did not answer in HTTP/2");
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
    // Every HTTP/2 server starts with a short SETTINGS frame. The engine would wait for the 4 MB that "HTT" spells.
    if (!this.isReady && bytes.latin1Slice(0, Math.min(bytes.length, 5)) === "HTTP/") this.cancel();
    return this.watcher.follow(bytes);
  }

  onFrame(): boolean {
    return true;
  }

  onFieldBlock(): void {}

  onStreamEnd(id: number): void {
    this.streams.get(id)?.onStreamEnd();
  }

  onLinkLost(fault: Fault | null): void {
    this.ending ??= fault;
  }

  onException(error: unknown): void {
    this.proxy.reportException(error);
    this.cancel();
  }
}
