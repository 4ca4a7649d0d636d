// A SPDY client that writes its own frames. The packages will not send what is malformed, and alter a field's bytes.
import { SpdyCall, toSpdyPairs } from "./spdy-call.js";
import { Compression, control, FIN, frameReader, plainBlock, SETTING, TYPE } from "./spdy-frames.js";
import { Changes } from "./waiting.js";

const DEFAULT_WINDOW = 65_536;

/** A session of `fronts.js`, with the means to send any frame and to see what the router says of the connection. */
export class SpdySession {
  /** The router's, by number, once they have come. */
  settings;
  /** Each is `{ lastStream, code }`. */
  goAways = [];
  initialWindow = DEFAULT_WINDOW;
  #calls = new Map();
  #nextId = 1;
  #changes = new Changes();
  #compression = new Compression();
  #lastPing = 1;
  #lastPong;

  /**
   * `window` is each stream's, for what the router sends, and `extraWindow` is added to the connection's.
   * Unless it `acknowledges`, only the test opens them further.
   */
  constructor(wire, { window = 1024 * 1024, extraWindow = 2 ** 30, acknowledges = true } = {}) {
    const hasConnectionWindow = wire.socket.alpnProtocol === "spdy/3.1";
    Object.assign(this, { wire, ownWindow: window, acknowledges });
    /** What the router's window for the connection lets it send. */
    this.window = hasConnectionWindow ? DEFAULT_WINDOW : Infinity;
    const read = frameReader((frame) => this.#onFrame(frame));
    wire.socket.removeAllListeners("data").on("data", (piece) => {
      read(piece);
      this.#changes.notify();
    });
    for (const event of ["end", "close"]) wire.socket.on(event, () => this.#onGone());
    const widen = hasConnectionWindow && extraWindow > 0 ? control(TYPE.windowUpdate, 0, 0, extraWindow) : "";
    this.write(control(TYPE.settings, 0, 1, SETTING.window, window), widen);
  }

  write(...frames) {
    return this.wire.write(...frames);
  }

  until(probe, what) {
    return this.#changes.until(probe, what);
  }

  /** The next header block of this connection, from `[name, value]` pairs or from its plain bytes. */
  block(content) {
    return this.#compression.deflate(Array.isArray(content) ? plainBlock(content) : content);
  }

  /** A stream on which nothing has been sent. */
  newCall(options = {}) {
    const call = new SpdyCall(this, this.#nextId, options);
    this.#calls.set(call.id, call);
    this.#nextId += 2;
    if (this.wire.ending) call.onGone();
    return call;
  }

  /** A SYN_STREAM with exactly this content. */
  opening(id, content, flags = FIN) {
    return control(TYPE.open, flags, id, 0, "\0\0", this.block(content));
  }

  open(content, { ends = true, ...options } = {}) {
    const call = this.newCall({ ends, ...options });
    this.write(this.opening(call.id, content, ends ? FIN : 0));
    return call;
  }

  pairsFor({ method = "GET", host, target = "/", fields }) {
    const pseudo = { ":method": method, ":path": target, ":version": "HTTP/1.1", ":host": host, ":scheme": "https" };
    return toSpdyPairs({ ...pseudo, ...fields });
  }

  send({ body, length = body?.length, streaming = false, ...request }) {
    const pairs = [...this.pairsFor(request), ...toSpdyPairs({ "content-length": length })];
    const call = this.open(pairs, { method: request.method, length, ends: !streaming && !length });
    if (body?.length) call.write(body);
    return call;
  }

  /** Returns once the router has read all that was sent before. */
  async ping() {
    const id = (this.#lastPing += 2);
    this.write(control(TYPE.ping, 0, id));
    await this.until(() => this.#lastPong === id || undefined, "the answer to a PING");
  }

  goAway() {
    return this.until(() => this.goAways[0], "GOAWAY");
  }

  close() {
    this.wire.close();
  }

  #onFrame({ type, flags, id, payload }) {
    const call = this.#calls.get(id);
    switch (type) {
      case undefined:
        call?.onData(payload);
        return flags & FIN && call?.onEnd();
      case TYPE.reply:
      case TYPE.headers: {
        const pairs = this.#compression.inflate(payload);
        call?.onFields(type, pairs);
        return flags & FIN && call?.onEnd();
      }
      case TYPE.reset:
        if (call) call.resetCode ??= payload.readUInt32BE(0);
        return call?.onGone();
      case TYPE.settings:
        return this.#onSettings(payload);
      case TYPE.ping:
        return (this.#lastPong = id);
      case TYPE.goAway:
        return this.goAways.push({ lastStream: id, code: payload.readUInt32BE(0) });
      case TYPE.windowUpdate:
        if (id === 0 && this.window === Infinity) throw new Error("SPDY/3 has no window for the connection");
        if (id === 0) this.window += payload.readUInt32BE(0);
        else if (call) call.window += payload.readUInt32BE(0);
        return this.#flush();
      default:
        throw new Error(`a frame of type ${type}`);
    }
  }

  #onSettings(entries) {
    this.settings ??= {};
    for (let at = 0; at < entries.length; at += 8) this.settings[entries[at + 3]] = entries.readUInt32BE(at + 4);
    const window = this.settings[SETTING.window] ?? DEFAULT_WINDOW;
    for (const call of this.#calls.values()) call.window += window - this.initialWindow;
    this.initialWindow = window;
    this.#flush();
  }

  #flush() {
    for (const call of this.#calls.values()) call.flush();
  }

  #onGone() {
    for (const call of this.#calls.values()) call.onGone();
    this.#changes.notify();
  }
}

export const SPDY_FRONT = {
  name: "spdy",
  protocol: "SPDY/3.1",
  scheme: "https",
  lacks: ["interim", "websockets"],
  connect: async (daemon, { localAddress, version = "3.1", ...options } = {}) =>
    new SpdySession(await daemon.connectTls({ localAddress, ALPNProtocols: [`spdy/${version}`] }), options),
};
