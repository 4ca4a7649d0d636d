import { constants } from "node:http2";
import { Duplex } from "node:stream";
import { fieldBlock, FLAG, FRAME, frame, headFrames, MAX_PAYLOAD, uint32 } from "./http2-frames.js";
import { Fields } from "./messages.js";
import { CUT_SHORT, Wire } from "./wire.js";

const FORBIDDEN_NAME = /[A-Z]|^(:|(connection|keep-alive|proxy-connection|transfer-encoding|upgrade)$)/;

/** `fields` is an object, as for `formatHead`. */
export function toPairs(fields = {}) {
  return Object.entries(fields).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name.toLowerCase(), value]),
  );
}

function checkedFields(pairs) {
  const bad = pairs.find(([name, value]) => FORBIDDEN_NAME.test(name) || /[\0\r\n]|^[ \t]|[ \t]$/.test(value));
  if (bad) throw new Error(`HTTP/2 forbids the field ${JSON.stringify(bad)}`);
  return new Fields(pairs);
}

/** One stream, as a call of `fronts.js`. A response that RFC 9113 §8 calls malformed makes it throw. */
export class Http2Call {
  interim = [];
  /** The code of the router's RST_STREAM, once it has sent one. */
  resetCode;
  /** Whether the router has sent END_STREAM. */
  hasEnded = false;
  /** What the router's window for this stream lets it send. */
  window;
  #session;
  #method;
  #heads = [];
  #final;
  #hasFinal = false;
  #trailers = [];
  #socket;
  #wire;
  #unsent = null;
  #unacknowledged = 0;
  #hasSentEnd;
  #isGone = false;
  #isHeld = false;
  /** The bytes of the request's stated length that are yet to be sent. */
  #owed;
  #ownTrailers;

  constructor(session, id, { method, ends, length = Infinity }) {
    this.id = id;
    this.#session = session;
    this.#method = method;
    this.#hasSentEnd = ends;
    this.#owed = length;
    this.window = session.initialWindow;
    this.#socket = new Duplex({
      read: () => this.#acknowledge(),
      write: (bytes, _encoding, done) => {
        this.#unsent = { bytes, done };
        this.flush();
      },
      final: (done) => done(this.#sendEnd()),
    });
    this.#wire = new Wire(this.#socket, { setNoDelay() {}, resetAndDestroy: () => this.cancel() });
  }

  write(piece) {
    return this.#wire.write(piece);
  }

  async end(trailers) {
    this.#ownTrailers = trailers;
    this.#socket.end();
  }

  cancel(code = constants.NGHTTP2_CANCEL) {
    if (!this.#isGone) this.#session.write(frame(FRAME.reset, 0, this.id, uint32(code)));
    this.onGone();
  }

  /** Stops reading the whole connection. */
  pause() {
    this.#session.wire.pause();
  }

  resume() {
    this.#session.wire.resume();
  }

  /** Opens this stream's window no further, until `openWindow`. */
  holdWindow() {
    this.#isHeld = true;
  }

  openWindow() {
    this.#isHeld = false;
    this.#acknowledge();
  }

  async nextHead() {
    const [[name, status], ...pairs] = await this.#session.until(() => {
      if (this.#heads.length > 0 || !this.#isGone) return this.#heads.shift();
      throw Object.assign(new Error(`the stream ended without a head (code ${this.resetCode})`), CUT_SHORT);
    }, "a response's head");
    if (name !== ":status" || status === "101") throw new Error(`a response began with ${name} ${status}`);
    const head = { status: Number(status), fields: checkedFields(pairs) };
    if (head.status < 200) this.interim.push(head);
    else this.body = this.#bodyOf((this.#final = head));
    return head;
  }

  #bodyOf({ status, fields }) {
    const isBodiless = this.#method === "HEAD" || status === 204 || status === 304;
    const length = isBodiless ? 0 : Number(fields.get("content-length") ?? NaN);
    const body = this.#wire.body({ status: 200, fields: new Fields() });
    const next = body.next.bind(body);
    body.next = async (limit) => {
      const piece = await next(limit);
      const { bytesReceived } = this.#wire;
      if (bytesReceived > length || (!piece && bytesReceived < length)) {
        throw new Error(`${bytesReceived} bytes came for a length of ${length}`);
      }
      if (!piece) body.trailers = checkedFields(this.#trailers);
      return piece;
    };
    return body;
  }

  async head() {
    while (!this.#final) await this.nextHead();
    return this.#final;
  }

  async response() {
    const head = await this.head();
    return { ...head, interim: this.interim, body: await this.body.rest(), trailers: this.body.trailers };
  }

  async tunnel() {
    const { status } = await this.head();
    if (status !== 200) throw new Error(`the handshake was answered with ${status}`);
    return this.#wire;
  }

  /** Waits for the router to reset the stream, and returns the code. */
  wasReset() {
    return this.#session.until(() => this.resetCode, "RST_STREAM");
  }

  // The rest is for the session.

  /** Sends what the windows allow. */
  flush() {
    const unsent = this.#unsent;
    if (unsent === null) return;
    if (this.#isGone) {
      this.#unsent = null;
      // An error would destroy the response too, which may be whole and unread.
      if (!this.hasEnded) unsent.done(new Error("the stream is closed"));
      return;
    }
    const frames = [];
    for (let size; (size = Math.min(unsent.bytes.length, MAX_PAYLOAD, this.window, this.#session.window)) > 0;) {
      this.window -= size;
      this.#session.window -= size;
      this.#hasSentEnd = (this.#owed -= size) === 0;
      frames.push(frame(FRAME.data, this.#hasSentEnd ? FLAG.endStream : 0, this.id, unsent.bytes.subarray(0, size)));
      unsent.bytes = unsent.bytes.subarray(size);
    }
    if (frames.length > 0) this.#session.write(...frames);
    if (unsent.bytes.length > 0) return;
    this.#unsent = null;
    unsent.done();
  }

  #sendEnd() {
    if (this.#hasSentEnd || this.#isGone) return;
    this.#hasSentEnd = true;
    const trailers = this.#ownTrailers && headFrames(this.id, fieldBlock(toPairs(this.#ownTrailers)), true);
    this.#session.write(trailers ?? frame(FRAME.data, FLAG.endStream, this.id));
  }

  #acknowledge() {
    if (this.#unacknowledged <= this.#session.ownWindow / 2 || this.#isHeld || this.#isGone) return;
    this.#session.write(frame(FRAME.windowUpdate, 0, this.id, uint32(this.#unacknowledged)));
    this.#unacknowledged = 0;
  }

  onFields(pairs) {
    if (this.#hasFinal) this.#trailers = pairs;
    else this.#heads.push(pairs);
    this.#hasFinal ||= pairs[0]?.[1] >= 200;
  }

  onData(bytes) {
    this.#unacknowledged += bytes.length;
    if (bytes.length > 0 && !this.#isGone) this.#socket.push(bytes);
  }

  onEnd() {
    this.hasEnded = true;
    this.#socket.push(null);
  }

  onGone() {
    this.#isGone = true;
    // What came before it in the same read is delivered first.
    if (!this.hasEnded) setImmediate(() => this.#socket.destroy());
    this.flush();
  }
}
