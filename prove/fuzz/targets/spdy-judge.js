import assert from "node:assert/strict";
import { Compression, FIN, frameReader, SETTING, TYPE } from "../../../testkit/spdy-frames.js";

const FIRST_WINDOW = 64 * 1024;

/** Holds the router's frames to the protocol, given what the client has sent so far. */
export class SpdyJudge {
  #streams = new Map();
  #compression = new Compression();
  #initialWindow = FIRST_WINDOW;
  #connectionWindow;
  #lastAccepted = Infinity;
  #isLost = false;
  #readClient = frameReader((frame) => this.#onClientFrame(frame));
  #readRouter = frameReader((frame) => this.#onRouterFrame(frame));

  /** @param {string} protocol */
  constructor(protocol) {
    this.#connectionWindow = protocol === "SPDY/3" ? Infinity : FIRST_WINDOW;
  }

  /** @param {Buffer} bytes */
  fromClient(bytes) {
    try {
      if (!this.#isLost) this.#readClient(bytes);
    } catch {
      this.#isLost = true;
    }
  }

  /** @param {Buffer} bytes */
  fromRouter(bytes) {
    this.#readRouter(bytes);
  }

  #stream(id) {
    if (!this.#streams.has(id)) this.#streams.set(id, { granted: 0, sent: 0, fields: null, isOver: false });
    return this.#streams.get(id);
  }

  /** Frames may be on their way when a window shrinks, so the largest counts. */
  #onClientFrame({ type, id, payload }) {
    if (type === TYPE.windowUpdate) {
      const delta = payload.readUInt32BE(0) & 0x7fffffff;
      if ((id & 0x7fffffff) === 0) this.#connectionWindow += delta;
      else this.#stream(id & 0x7fffffff).granted += delta;
    }
    for (let at = 0; type === TYPE.settings && at < payload.length; at += 8) {
      if (payload.readUIntBE(at + 1, 3) !== SETTING.window) continue;
      this.#initialWindow = Math.max(this.#initialWindow, payload.readUInt32BE(at + 4));
    }
  }

  #onRouterFrame({ type, flags, id, payload }) {
    if (type === TYPE.goAway) this.#lastAccepted = id;
    if (type === TYPE.reset) this.#stream(id).isOver ||= payload.readUInt32BE(0) !== 2;
    if (![undefined, TYPE.reply, TYPE.headers].includes(type)) return;

    const stream = this.#stream(id);
    assert.ok(id % 2 === 1 && id <= this.#lastAccepted, "a frame is on a stream that was not accepted");
    assert.ok(!stream.isOver, "a frame follows the end of its stream");
    assert.equal(stream.fields === null, type === TYPE.reply, "a stream must start with its one reply");
    if (type === undefined) {
      stream.sent += payload.length;
      assert.ok(stream.sent <= this.#initialWindow + stream.granted, "a stream's window is overrun");
      assert.ok((this.#connectionWindow -= payload.length) >= 0, "the connection's window is overrun");
    } else this.#onBlock(stream, id, this.#compression.inflate(payload));
    if (!(flags & FIN)) return;
    stream.isOver = true;
    const length = Number(stream.fields.get("content-length") ?? stream.sent);
    assert.ok(stream.sent === length || (stream.sent === 0 && !stream.fields.has("x-has-body")), "a body is cut short");
  }

  #onBlock(stream, id, pairs) {
    const fields = new Map(pairs);
    assert.equal(fields.size, pairs.length, "a name is repeated");
    for (const [name, value] of pairs) {
      assert.match(name, /^:?[!#$%&'*+.^_`|~0-9a-z-]+$/);
      assert.match(value, /^$|^[\t -~\x80-\xff]+(\0[\t -~\x80-\xff]+)*$/);
    }
    stream.fields ??= fields;
    assert.match(stream.fields.get(":status"), /^[2-9]\d\d( |$)/);
    assert.equal(fields.get("x-for-stream") ?? `${id}`, `${id}`, "a stream got another's response");
  }
}
