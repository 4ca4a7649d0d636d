import { constants, createServer, type Http2Server, type ServerHttp2Session } from "node:http2";
import type { ProxySettings } from "../../config/settings.js";
import type { Client } from "../client.js";
import type { RawFields } from "../../protocols/http1/translate.js";
import { CONNECTION_WINDOW, engineOptions } from "../../protocols/http2/engine-options.js";
import {
  Flag,
  Frame,
  FrameWatcher,
  PREFACE,
  encodeFrame,
  encodeGoAway,
  type FrameEvents,
} from "../../protocols/http2/frame-watcher.js";
import { GoAwayFinder } from "../../protocols/http2/goaway-finder.js";
import { advertiseStreamLimit, engineStreamLimit } from "../../protocols/http2/stream-limit.js";
import { clock } from "../../base/clock.js";
import type { Link } from "../../transport/transport.js";
import type { ClientConnections } from "./client-connections.js";
import { Http2Downstream, type Arrival } from "./http2-downstream.js";
import { MultiplexedConnection } from "./multiplexed-connection.js";

/** Past this, nghttp2 ends the connection without saying why. */
const MAX_CONTINUATIONS = 8;
const MAX_FRAME = 16 * 1024;
const MAX_BLOCK = (MAX_CONTINUATIONS + 1) * MAX_FRAME;
const HIGHEST_STREAM = 2 ** 31 - 1;
/** How long a stopping router waits for requests that crossed its GOAWAY, if its PING is not answered sooner. */
const CROSSING_MS = 1000;

/** nghttp2 allows 1,000 resets and then 33 a second, however much work is done. Node 20 cannot lift that. */
const NO_RESET_LIMIT = { streamResetBurst: 2 ** 31 - 1, streamResetRate: 2 ** 31 - 1 };

const servers = new WeakMap<ProxySettings, Http2Server>();

/** It never listens. It is how `node:http2` is given a connection. */
function serverFor(settings: ProxySettings): Http2Server {
  let server = servers.get(settings);
  if (server === undefined) {
    const { limits, http2WebSockets } = settings;
    const own = {
      maxConcurrentStreams: engineStreamLimit(limits.streams),
      ...(http2WebSockets && { enableConnectProtocol: true }),
    };
    server = createServer({ ...engineOptions(limits.requestHead, limits.streams, own), ...NO_RESET_LIMIT });
    servers.set(settings, server);
    server.on("sessionError", () => {});
  }
  return server;
}

/** A client connection that speaks HTTP/2. */
export class Http2Connection extends MultiplexedConnection implements FrameEvents {
  private readonly watcher = new FrameWatcher(this, PREFACE.length);
  private readonly goAways = new GoAwayFinder((code) => setImmediate(() => this.onGoAwaySent(code)));
  /** The client was told it, so it outlasts a reload. */
  private readonly streamLimit = this.clients.proxy.settings.limits.streams;
  private session: ServerHttp2Session | null = null;
  /** What the frames have shown of each stream that the engine has yet to announce, oldest first. */
  private readonly arrivals: Arrival[] = [];
  /** The same by id, until each stream closes. */
  readonly known = new Map<number, Arrival>();
  private lastStream = 0;
  private continuations = 0;
  private withheld = "";
  private isInHead = false;
  private widenedAt = 0;
  private isDraining = false;

  constructor(clients: ClientConnections, link: Link, client: Client, deadline: number) {
    super(clients, link, client, deadline);
    const server = serverFor(clients.proxy.settings);
    server.once("session", (session) => this.adopt(session)).emit("connection", this.socket);
    // The engine ends its side when it has no more to say, and would then wait for the client to do the same.
    this.socket.on("finish", () => this.socket.destroy());
    if (clients.isDraining) this.drain();
  }

  private adopt(session: ServerHttp2Session): void {
    this.session = session;
    session.on("connect", () => session.destroyed || session.setLocalWindowSize(CONNECTION_WINDOW));
    session.on("error", (error: NodeJS.ErrnoException) => this.close("bad_frames", error.code));
    session.on("close", () => this.close("client_closed"));
    session.on("stream", (stream, _headers, _flags, raw?: RawFields) => {
      clock.update();
      try {
        const arrival = this.claim(stream.id ?? 0);
        const isPastLimit = this.streams.size >= this.streamLimit && this.countOpenStreams() >= this.streamLimit;
        const downstream = new Http2Downstream(this, stream, arrival);
        if (isPastLimit) this.warnOfStreamLimit();
        if (this.isClosed) downstream.abort();
        else if (isPastLimit) stream.close(constants.NGHTTP2_REFUSED_STREAM);
        else downstream.begin(raw ?? []);
      } catch (error) {
        this.onException(error);
      }
    });
  }

  private countOpenStreams(): number {
    let count = 0;
    for (const { downstream } of this.known.values()) if (downstream?.isOpen) count++;
    return count;
  }

  /** Whether the engine has given up on the connection. Its streams close before it says why. */
  get hasFailed(): boolean {
    return this.session?.destroyed ?? false;
  }

  /** Those before it were refused by the engine. */
  private claim(id: number): Arrival {
    for (let arrival = this.arrivals.shift(); arrival !== undefined; arrival = this.arrivals.shift()) {
      if (arrival.id === id) return arrival;
      this.known.delete(arrival.id);
    }
    throw new Error(`stream ${id} was never seen to open`);
  }

  screen(bytes: Buffer): number {
    const { controlFrames } = this.clients.proxy.settings.limits;
    // The engine does not tell of a head that it refuses, so these pile up until it takes one.
    if (!this.isClosed && this.arrivals.length > this.streamLimit + controlFrames) this.goAway("limits.control_frames");
    if (this.isClosed) return 0;
    const allowed = this.watcher.follow(bytes);
    if (this.watcher.blockLength >= 0 && !this.isInHead) {
      this.isInHead = true;
      this.deadline = clock.now + this.clients.proxy.settings.timeouts.requestHead;
    }
    if (this.isClosed) return 0;
    return this.withheld === "" && this.watcher.blockLength < 0 ? allowed : this.withhold(bytes);
  }

  /**
   * The engine is given a field block only when it is whole. It would give up on a very long field before the router
   * could answer 431, and on Node 20 it counts each piece of a CONTINUATION's head as a frame.
   */
  private withhold(bytes: Buffer): 0 {
    this.withheld += bytes.toString("latin1");
    const ready = this.withheld.length - this.watcher.unfinishedBytes;
    if (ready <= 0) return 0;
    const released = Buffer.from(this.withheld.slice(0, ready), "latin1");
    this.withheld = this.withheld.slice(ready);
    this.socket.feed(released);
    return 0;
  }

  onOutput(bytes: Buffer): void {
    if (!this.socket.hasWritten) advertiseStreamLimit(bytes, this.streamLimit);
    this.goAways.follow(bytes);
  }

  private onGoAwaySent(code: number): void {
    // That is the code for nghttp2's own limit on resets, after which it still serves the streams that it has.
    if (code === constants.NGHTTP2_INTERNAL_ERROR) this.session?.close();
    else if (code !== constants.NGHTTP2_NO_ERROR) this.close("bad_frames", `HTTP/2 error ${code}`);
  }

  protected override updateDeadline(): void {
    if (!this.isInHead) super.updateDeadline();
  }

  onFrame(type: Frame, stream: number, length: number): boolean {
    this.continuations = type === Frame.Continuation ? this.continuations + 1 : 0;
    if (this.watcher.blockLength > Math.min(this.clients.proxy.settings.limits.requestHead, MAX_BLOCK)) {
      return this.refuseHead(stream, 431, "limits.request_head");
    }
    if (type === Frame.Reset) this.onReset(stream);
    if (type === Frame.WindowUpdate) this.onWindowUpdate(stream);
    if (type === Frame.Data && length > 0 && this.known.has(stream)) this.earnByUpload(length);
    else if (!this.spend() || this.continuations > MAX_CONTINUATIONS) return this.goAway("limits.control_frames");
    return true;
  }

  private onReset(id: number): void {
    const arrival = this.known.get(id);
    // The engine sees the frame first, so that it does not answer with a reset of its own.
    if (arrival !== undefined) setImmediate(() => arrival.downstream?.onReset());
  }

  private onWindowUpdate(id: number): void {
    const arrival = this.known.get(id);
    if (arrival !== undefined) arrival.widenedAt = clock.now;
    else if (id === 0) this.widenedAt = clock.now;
  }

  /** When the client last opened the connection's window, if streams are taking turns at it. */
  get congestedAt(): number {
    return (this.session?.state.remoteWindowSize ?? Infinity) < MAX_FRAME ? this.widenedAt : 0;
  }

  onFieldBlock(id: number, fields: number): void {
    // The next head has its own time, even if it begins in the same read.
    this.isInHead = false;
    this.updateDeadline();
    const open = this.known.get(id);
    if (open?.hasEnded === false) open.fields = fields;
    if (id <= this.lastStream) return;
    const arrival = { id, headFields: fields, fields, hasEnded: false, widenedAt: 0, downstream: null };
    this.lastStream = id;
    this.arrivals.push(arrival);
    this.known.set(id, arrival);
  }

  onStreamEnd(id: number): void {
    const arrival = this.known.get(id);
    if (arrival !== undefined) arrival.hasEnded = true;
  }

  override onDeadline(): void {
    if (this.isInHead) this.refuseHead(this.watcher.stream, 408, "timeouts.request_head");
    else super.onDeadline();
  }

  /** The engine cannot answer a head that it has not been given whole, nor go on without it. */
  private refuseHead(stream: number, status: number, limit: string): false {
    if (stream > this.lastStream && !this.watcher.hasBrokenBlock) {
      const literal = (text: string): Buffer => Buffer.from(`${String.fromCharCode(text.length)}${text}`, "latin1");
      const fields = [
        Buffer.of(0x08),
        literal(String(status)),
        Buffer.of(0),
        literal("router2g-limit"),
        literal(limit),
      ];
      this.inject(encodeFrame(Frame.Headers, Flag.EndHeaders | Flag.EndStream, stream, Buffer.concat(fields)));
      this.lastStream = stream;
    }
    return this.goAway(limit);
  }

  private goAway(limit: string): false {
    this.inject(encodeGoAway(this.lastStream, constants.NGHTTP2_ENHANCE_YOUR_CALM, limit));
    this.link.linger();
    this.closeAtLimit(limit);
    return false;
  }

  /** The engine writes only whole frames, but may not have written its first yet, which has to be SETTINGS. */
  private inject(frame: Buffer): void {
    if (!this.socket.hasWritten) this.socket.write(encodeFrame(Frame.Settings, 0, 0, Buffer.alloc(0)));
    this.socket.write(frame);
  }

  drain(): void {
    if (!this.isDraining) setImmediate(() => this.announceEnd());
    this.isDraining = true;
  }

  /**
   * RFC 9113 §6.8: a first GOAWAY stops new requests and refuses none, and the engine's own follows a round trip later.
   * Many clients would not send a refused request again.
   */
  private announceEnd(): void {
    const { session } = this;
    if (this.isClosed || session === null || session.destroyed || session.closed) return;
    if (!this.socket.hasWritten) return void setImmediate(() => this.announceEnd());
    this.inject(encodeGoAway(HIGHEST_STREAM, constants.NGHTTP2_NO_ERROR, ""));
    // Streams that came in the same read as the answer are announced first.
    const close = (): unknown => setImmediate(() => session.close());
    setTimeout(close, CROSSING_MS).unref();
    session.ping(close);
  }

  protected closeEngine(): void {
    this.session?.destroy();
  }
}
