import assert from "node:assert/strict";
import hpack from "hpack.js";
import { GoAwayFinder } from "#lib/protocols/http2/goaway-finder";
import { FLAG, FRAME, frameReader } from "../../../testkit/http2-frames.js";

/** Holds the router's frames to what it adds to the engine: whose response a stream gets, and whether it is whole. */
export class Http2Judge {
  #streams = new Map();
  #decoder = hpack.decompressor.create({ table: { maxSize: 4096 } });
  #goAways = { read: [], found: [] };
  #finder = new GoAwayFinder((code) => this.#goAways.found.push(code));
  #read = frameReader((...frame) => this.#onFrame(...frame));
  #frames = 0;

  /** @param {Buffer} bytes whole frames, or a frame's head and then its payload */
  fromRouter(bytes) {
    this.#read(bytes);
    this.#finder.follow(bytes);
  }

  conclude() {
    assert.deepEqual(this.#goAways.found, this.#goAways.read);
  }

  #onFrame(type, flags, id, payload) {
    assert.ok(this.#frames++ > 0 || type === FRAME.settings, "the first frame is not SETTINGS");
    if (type === FRAME.goAway) this.#goAways.read.push(payload.readUInt32BE(4));
    if (![FRAME.data, FRAME.headers, FRAME.reset].includes(type)) return;

    if (!this.#streams.has(id)) this.#streams.set(id, { sent: 0, fields: null, isOver: false });
    const stream = this.#streams.get(id);
    if (type === FRAME.reset) return void (stream.isOver = true);
    assert.ok(!stream.isOver, "a frame follows the end of its stream");
    if (type === FRAME.headers) this.#onBlock(stream, id, payload);
    else {
      assert.ok(stream.fields, "a body comes before its head");
      stream.sent += payload.length;
    }
    if (!(flags & FLAG.endStream)) return;
    stream.isOver = true;
    const length = Number(stream.fields.get("content-length") ?? stream.sent);
    assert.ok(stream.sent === length || (stream.sent === 0 && !stream.fields.has("x-has-body")), "a body is cut short");
  }

  #onBlock(stream, id, block) {
    this.#decoder.write(block);
    this.#decoder.execute();
    const fields = new Map();
    for (let field; (field = this.#decoder.read());) fields.set(field.name, field.value);
    if (fields.get(":status") < 200) return;
    stream.fields ??= fields;
    assert.match(stream.fields.get(":status"), /^[2-5]\d\d$/);
    assert.equal(fields.get("x-for-stream") ?? `${id}`, `${id}`, "a stream got another's response");
  }
}
