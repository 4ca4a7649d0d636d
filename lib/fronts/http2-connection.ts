import { constants, createServer, type Http2Server, type ServerHttp2Session } from "node:http2";
import type { ProxySettings } from "../config/settings.js";
import type { Client } from "../exchange/client.js";
import type { RawFields } from "../http1/translate.js";
import { CONNECTION_WINDOW, engineOptions } from "../http2/engine-options.js";
import { Flag, Frame, FrameWatcher, PREFACE, encodeFrame, type FrameEvents } from "../http2/frame-watcher.js";
import { clock } from "../transport/clock.js";
import type { Link } from "../transport/transport.js";
import type { FrontDoor } from "./front-door.js";
import { Http2Front, type Arrival } from "./http2-front.js";
import { MultiplexedConnection } from "./multiplexed-connection.js";

/** Past this, nghttp2 ends the connection without saying why. */
const MAX_CONTINUATIONS = 8;

const servers = new WeakMap<ProxySettings, Http2Server>();

/** It never listens. It is how `node:http2` is given a connection. */
function serverFor(settings: ProxySettings): Http2Server {
  let server = servers.get(settings);
  if (server === undefined) {
    const { limits, http2WebSockets } = settings;
    const own = { maxConcurrentStreams: limits.streams, ...(http2WebSockets && { enableConnectProtocol: true }) };
    servers.set(settings, (server = createServer(engineOptions(limits.requestHead, limits.streams, own))));
    server.on("sessionError", () => {});
  }
  return server;
}

/** A client connection that speaks HTTP/2. */
export class Http2Connection extends MultiplexedConnection implements FrameEvents {
  private readonly watcher = new FrameWatcher(this, PREFACE.length);
  private session: ServerHttp2Session | null = null;
  /** What the frames have shown of each stream that the engine has yet to announce, oldest first. */
  private readonly arrivals: Arrival[] = [];
  /** The same, for the streams whose requests are still coming. */
  readonly unended = new Map<number, Arrival>();
  private lastStream = 0;
  private continuations = 0;
  private isInHead = false;

  constructor(door: FrontDoor, link: Link, client: Client, deadline: number) {
    super(door, link, client, deadline);
    const server = serverFor(door.proxy.settings);
    server.once("session", (session) => this.adopt(session)).emit("connection", this.socket);
    if (door.isDraining) setImmediate(() => this.drain());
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
        const front = new Http2Front(this, stream, arrival);
        if (this.isClosed) front.abort();
        else front.begin(raw ?? []);
      } catch (error) {
        this.onException(error);
      }
    });
  }

  /** Those before it were refused by the engine. */
  private claim(id: number): Arrival {
    for (let arrival = this.arrivals.shift(); arrival !== undefined; arrival = this.arrivals.shift()) {
      if (arrival.id === id) return arrival;
      this.unended.delete(arrival.id);
    }
    throw new Error(`stream ${id} was never seen to open`);
  }

  screen(bytes: Buffer): number {
    if (this.isClosed) return 0;
    const allowed = this.watcher.follow(bytes);
    if (this.watcher.blockLength >= 0 && !this.isInHead) {
      this.isInHead = true;
      this.deadline = clock.now + this.door.proxy.settings.timeouts.requestHead;
    }
    return this.isClosed ? 0 : allowed;
  }

  protected override updateDeadline(): void {
    if (!this.isInHead) super.updateDeadline();
  }

  onFrame(type: Frame, stream: number, length: number): boolean {
    this.continuations = type === Frame.Continuation ? this.continuations + 1 : 0;
    if (this.watcher.blockLength > this.door.proxy.settings.limits.requestHead) {
      return this.refuseHead(stream, 431, "limits.request_head");
    }
    if (type === Frame.Data && length > 0) this.earn(1);
    else if (!this.spend() || this.continuations > MAX_CONTINUATIONS) return this.goAway("limits.control_frames");
    return true;
  }

  onFieldBlock(id: number, fields: number): void {
    // The next head has its own time, even if it begins in the same read.
    this.isInHead = false;
    this.updateDeadline();
    const open = this.unended.get(id);
    if (open !== undefined) open.fields = fields;
    if (id <= this.lastStream) return;
    const arrival = { id, headFields: fields, fields, hasEnded: false };
    this.lastStream = id;
    this.arrivals.push(arrival);
    this.unended.set(id, arrival);
  }

  onStreamEnd(id: number): void {
    const arrival = this.unended.get(id);
    if (arrival !== undefined) arrival.hasEnded = true;
    this.unended.delete(id);
  }

  override onDeadline(): void {
    if (this.isInHead) this.refuseHead(this.watcher.stream, 408, "timeouts.request_head");
    else super.onDeadline();
  }

  /** The engine cannot answer a head that it has not been given whole, nor go on without it. */
  private refuseHead(stream: number, status: number, limit: string): false {
    if (stream > this.lastStream) {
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
    const payload = Buffer.concat([Buffer.alloc(8), Buffer.from(limit)]);
    payload.writeUInt32BE(this.lastStream, 0);
    payload.writeUInt32BE(constants.NGHTTP2_ENHANCE_YOUR_CALM, 4);
    this.inject(encodeFrame(Frame.GoAway, 0, 0, payload));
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
    this.session?.close();
  }

  protected closeEngine(): void {
    this.session?.destroy();
  }
}
