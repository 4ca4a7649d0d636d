// An HTTP/2 client that writes its own frames. Node's will not send what is malformed, and cannot tell the end of a
// stream from a reset with NO_ERROR.
import hpack from "hpack.js";
import { Http2Call, toPairs } from "./http2-call.js";
import {
  fieldBlock,
  FLAG,
  FRAME,
  frame,
  frameReader,
  headFrames,
  PREFACE,
  SETTING,
  settingsFrame,
  uint32,
} from "./http2-frames.js";
import { Changes } from "./waiting.js";

const DEFAULT_WINDOW = 65_535;

/** A session of `fronts.js`, with the means to send any frame and to see what the router says of the connection. */
export class Http2Session {
  /** The router's, by number, once they have come. */
  settings;
  /** Each is `{ lastStream, code, text }`. */
  goAways = [];
  /** What the router's window for the connection lets it send. */
  window = DEFAULT_WINDOW;
  initialWindow = DEFAULT_WINDOW;
  #scheme;
  #calls = new Map();
  #nextId = 1;
  #changes = new Changes();
  #decoder = hpack.decompressor.create({ table: { size: 4096 } });
  #blockEndsStream = false;
  #pongs = 0;

  /** For what the router sends, `window` is each stream's, and `connectionWindow` is added to the connection's. */
  constructor(wire, scheme, { window = 1024 * 1024, connectionWindow = 2 ** 30 } = {}) {
    this.wire = wire;
    this.ownWindow = window;
    this.#scheme = scheme;
    const read = frameReader((...parts) => this.#onFrame(...parts));
    wire.socket.removeAllListeners("data").on("data", (piece) => {
      read(piece);
      this.#changes.notify();
    });
    for (const event of ["end", "close"]) wire.socket.on(event, () => this.#onGone());
    const widen = connectionWindow > 0 ? frame(FRAME.windowUpdate, 0, 0, uint32(connectionWindow)) : "";
    this.write(PREFACE, settingsFrame({ [SETTING.window]: window }), widen);
  }

  write(...frames) {
    return this.wire.write(...frames);
  }

  until(probe, what) {
    return this.#changes.until(probe, what);
  }

  /** A stream on which nothing has been sent. */
  newCall(options = {}) {
    const call = new Http2Call(this, this.#nextId, options);
    this.#calls.set(call.id, call);
    this.#nextId += 2;
    if (this.wire.ending) call.onGone();
    return call;
  }

  /** Sends exactly these `[name, value]` pairs as a head. */
  open(pairs, { ends = true, ...options } = {}) {
    const call = this.newCall({ ends, ...options });
    this.write(headFrames(call.id, fieldBlock(pairs), ends));
    return call;
  }

  pairsFor({ method = "GET", protocol, host, target = "/", fields }) {
    const pseudo = { ":method": method, ":protocol": protocol, ":scheme": this.#scheme, ":authority": host };
    return toPairs({ ...pseudo, ":path": target, ...fields });
  }

  send({ body, length = body?.length, streaming = false, ...request }) {
    const pairs = [...this.pairsFor(request), ...toPairs({ "content-length": length })];
    const call = this.open(pairs, { method: request.method, length, ends: !streaming && !length });
    if (body?.length) call.write(body);
    return call;
  }

  openWebSocket({ fields, early, ...request }) {
    const offer = { method: "CONNECT", protocol: "websocket", fields: { "Sec-WebSocket-Version": "13", ...fields } };
    const call = this.send({ ...request, ...offer, streaming: true });
    if (early) call.write(early);
    return call;
  }

  /** Returns once the router has read all that was sent before. */
  async ping() {
    const before = this.#pongs;
    this.write(frame(FRAME.ping, 0, 0, "8 bytes."));
    await this.until(() => this.#pongs > before || undefined, "the answer to a PING");
  }

  goAway() {
    return this.until(() => this.goAways[0], "GOAWAY");
  }

  close() {
    this.wire.close();
  }

  #onFrame(type, flags, id, payload) {
    if (this.settings === undefined && type !== FRAME.settings) throw new Error(`the first frame is of type ${type}`);
    const call = this.#calls.get(id);
    switch (type) {
      case FRAME.data:
        call?.onData(payload);
        return flags & FLAG.endStream && call?.onEnd();
      case FRAME.headers:
        this.#blockEndsStream = flags & FLAG.endStream;
        return this.#onFragment(call, flags, payload);
      case FRAME.continuation:
        return this.#onFragment(call, flags, payload);
      case FRAME.reset:
        if (call) call.resetCode ??= payload.readUInt32BE(0);
        return call?.onGone();
      case FRAME.settings:
        return flags & FLAG.ack || this.#onSettings(payload);
      case FRAME.ping:
        return flags & FLAG.ack ? this.#pongs++ : this.write(frame(FRAME.ping, FLAG.ack, 0, payload));
      case FRAME.goAway: {
        const [lastStream, code] = [0, 4].map((at) => payload.readUInt32BE(at));
        return this.goAways.push({ lastStream, code, text: payload.toString("latin1", 8) });
      }
      case FRAME.windowUpdate:
        if (id === 0) this.window += payload.readUInt32BE(0);
        else if (call) call.window += payload.readUInt32BE(0);
        return this.#flush();
    }
  }

  #onFragment(call, flags, fragment) {
    this.#decoder.write(fragment);
    if (!(flags & FLAG.endHeaders)) return;
    this.#decoder.execute();
    const pairs = [];
    for (let field; (field = this.#decoder.read());) pairs.push([field.name, field.value]);
    call?.onFields(pairs);
    if (this.#blockEndsStream) call?.onEnd();
  }

  #onSettings(payload) {
    this.settings ??= {};
    for (let at = 0; at < payload.length; at += 6) this.settings[payload[at + 1]] = payload.readUInt32BE(at + 2);
    const window = this.settings[SETTING.window] ?? DEFAULT_WINDOW;
    for (const call of this.#calls.values()) call.window += window - this.initialWindow;
    this.initialWindow = window;
    this.write(frame(FRAME.settings, FLAG.ack, 0));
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

function http2Front(name, scheme, open) {
  const connect = async (daemon, { localAddress, ...windows } = {}) =>
    new Http2Session(await open(daemon, { localAddress }), scheme, windows);
  return { name, protocol: "HTTP/2.0", scheme, lacks: [], connect };
}

export const HTTP2_FRONT = http2Front("http2", "https", (daemon, options) =>
  daemon.connectTls({ ...options, ALPNProtocols: ["h2"] }),
);

/** It differs only in how a connection begins, so it is not among the `FRONTS` that run every case. */
export const HTTP2_CLEARTEXT_FRONT = http2Front("http2 by prior knowledge", "http", (daemon, options) =>
  daemon.connect(options),
);
