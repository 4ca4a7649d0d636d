// A SPDY client that writes its own frames. The packages will not send what is malformed, and alter a field's bytes.
import { SpdyCall, toSpdyPairs } from "./spdy-call.js";
import { Compression, control, FIN, frameReader, plainBlock, SETTING, TYPE } from "./spdy-frames.js";
import { StreamSession } from "./stream-session.js";

const SPDY = { Call: SpdyCall, toPairs: toSpdyPairs, defaultWindow: 65_536 };

export class SpdySession extends StreamSession {
  #compression = new Compression();
  #lastPing = 1;
  #lastPong;

  /**
   * `window` is each stream's, for what the router sends, and `extraWindow` is added to the connection's.
   * Unless it `acknowledges`, only the test opens them further.
   */
  constructor(wire, { window = 1024 * 1024, extraWindow = 2 ** 30, acknowledges = true } = {}) {
    super(wire, SPDY, window);
    this.acknowledges = acknowledges;
    const hasConnectionWindow = wire.socket.alpnProtocol === "spdy/3.1";
    if (!hasConnectionWindow) this.window = Infinity;
    this.readWith(frameReader((frame) => this.#onFrame(frame)));
    const widen = hasConnectionWindow && extraWindow > 0 ? control(TYPE.windowUpdate, 0, 0, extraWindow) : "";
    this.write(control(TYPE.settings, 0, 1, SETTING.window, window), widen);
  }

  /** The next header block of this connection, from `[name, value]` pairs or from its plain bytes. */
  block(content) {
    return this.#compression.deflate(Array.isArray(content) ? plainBlock(content) : content);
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

  /** Returns once the router has read all that was sent before. */
  async ping() {
    const id = (this.#lastPing += 2);
    this.write(control(TYPE.ping, 0, id));
    await this.until(() => this.#lastPong === id || undefined, "the answer to a PING");
  }

  #onFrame({ type, flags, id, payload }) {
    const call = this.calls.get(id);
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
        return call?.onReset(payload.readUInt32BE(0));
      case TYPE.settings:
        return this.#onSettings(payload);
      case TYPE.ping:
        return (this.#lastPong = id);
      case TYPE.goAway:
        return this.goAways.push({ lastStream: id, code: payload.readUInt32BE(0) });
      case TYPE.windowUpdate:
        if (id === 0 && this.window === Infinity) throw new Error("SPDY/3 has no window for the connection");
        return this.onWindowUpdate(id, payload.readUInt32BE(0));
      default:
        throw new Error(`a frame of type ${type}`);
    }
  }

  #onSettings(entries) {
    this.settings ??= {};
    for (let at = 0; at < entries.length; at += 8) this.settings[entries[at + 3]] = entries.readUInt32BE(at + 4);
    this.onInitialWindow(this.settings[SETTING.window]);
  }
}

export const SPDY_DOWNSTREAM = {
  name: "spdy",
  protocol: "SPDY/3.1",
  scheme: "https",
  lacks: ["interim", "websockets"],
  connect: async (daemon, { localAddress, version = "3.1", ...options } = {}) =>
    new SpdySession(await daemon.connectTls({ localAddress, ALPNProtocols: [`spdy/${version}`] }), options),
};
