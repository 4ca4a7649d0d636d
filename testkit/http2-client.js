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
import { StreamSession } from "./stream-session.js";

const HTTP2 = { Call: Http2Call, toPairs, defaultWindow: 65_535 };

export class Http2Session extends StreamSession {
  #scheme;
  #decoder = hpack.decompressor.create({ table: { size: 4096 } });
  #blockEndsStream = false;
  #pongs = 0;

  /** For what the router sends, `window` is each stream's, and `connectionWindow` is added to the connection's. */
  constructor(wire, scheme, { window = 1024 * 1024, connectionWindow = 2 ** 30 } = {}) {
    super(wire, HTTP2, window);
    this.#scheme = scheme;
    this.readWith(frameReader((...parts) => this.#onFrame(...parts)));
    const widen = connectionWindow > 0 ? frame(FRAME.windowUpdate, 0, 0, uint32(connectionWindow)) : "";
    this.write(PREFACE, settingsFrame({ [SETTING.window]: window }), widen);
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

  #onFrame(type, flags, id, payload) {
    if (this.settings === undefined && type !== FRAME.settings) throw new Error(`the first frame is of type ${type}`);
    const call = this.calls.get(id);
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
        return call?.onReset(payload.readUInt32BE(0));
      case FRAME.settings:
        return flags & FLAG.ack || this.#onSettings(payload);
      case FRAME.ping:
        return flags & FLAG.ack ? this.#pongs++ : this.write(frame(FRAME.ping, FLAG.ack, 0, payload));
      case FRAME.goAway: {
        const [lastStream, code] = [0, 4].map((at) => payload.readUInt32BE(at));
        return this.goAways.push({ lastStream, code, text: payload.toString("latin1", 8) });
      }
      case FRAME.windowUpdate:
        return this.onWindowUpdate(id, payload.readUInt32BE(0));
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
    this.write(frame(FRAME.settings, FLAG.ack, 0));
    this.onInitialWindow(this.settings[SETTING.window]);
  }
}

function http2Downstream(name, scheme, open) {
  const connect = async (daemon, { localAddress, ...windows } = {}) =>
    new Http2Session(await open(daemon, { localAddress }), scheme, windows);
  return { name, protocol: "HTTP/2.0", scheme, lacks: [], connect };
}

export const HTTP2_DOWNSTREAM = http2Downstream("http2", "https", (daemon, options) =>
  daemon.connectTls({ ...options, ALPNProtocols: ["h2"] }),
);

/** It differs only in how a connection begins, so it is not among the `DOWNSTREAMS` that run every case. */
export const HTTP2_CLEARTEXT_DOWNSTREAM = http2Downstream("http2 by prior knowledge", "http", (daemon, options) =>
  daemon.connect(options),
);
