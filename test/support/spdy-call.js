import { Duplex } from "node:stream";
import { Fields } from "./messages.js";
import { control, data, FIN, RESET, TYPE } from "./spdy-frames.js";
import { CUT_SHORT, Wire } from "./wire.js";

const MAX_PAYLOAD = 16_384;
const FORBIDDEN_NAME = /[A-Z]|^(:|(connection|keep-alive|proxy-connection|transfer-encoding)$)/;

/** `fields` is an object, as for `formatHead`. The values of a repeated field are joined with NULs. */
export function toSpdyPairs(fields = {}) {
  const joined = new Map();
  for (const [name, values] of Object.entries(fields)) {
    const all = [joined.get(name.toLowerCase()) ?? [], values ?? []].flat();
    if (all.length > 0) joined.set(name.toLowerCase(), all.join("\0"));
  }
  return [...joined];
}

function checkedFields(pairs) {
  const bad = pairs.find(([name, value]) => FORBIDDEN_NAME.test(name) || /[\r\n]|^\0|\0\0|\0$/.test(value));
  if (bad) throw new Error(`SPDY forbids the field ${JSON.stringify(bad)}`);
  if (new Map(pairs).size < pairs.length) throw new Error("a name is repeated in a header block");
  return new Fields(pairs.flatMap(([name, values]) => values.split("\0").map((value) => [name, value])));
}

/** One SPDY stream, as a call of `fronts.js`. A malformed response makes it throw. */
export class SpdyCall {
  interim = [];
  /** The code of the router's RST_STREAM, once it has sent one. */
  resetCode;
  /** What the router's window for this stream lets it send. */
  window;
  bytesReceived = 0;
  #session;
  #method;
  #blocks = [];
  #head;
  #socket;
  #wire;
  #unsent = null;
  #unacknowledged = 0;
  #hasSentEnd;
  #hasEnded = false;
  #isGone = false;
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
    this.#wire = new Wire(this.#socket, { setNoDelay() {} });
  }

  write(piece) {
    return this.#wire.write(piece);
  }

  async end(trailers) {
    this.#ownTrailers = trailers;
    this.#socket.end();
  }

  cancel(code = RESET.cancel) {
    if (!this.#isGone) this.#session.write(control(TYPE.reset, 0, this.id, code));
    this.onGone();
  }

  /** Stops reading the whole connection. */
  pause() {
    this.#session.wire.pause();
  }

  resume() {
    this.#session.wire.resume();
  }

  nextHead() {
    return this.head();
  }

  async head() {
    if (this.#head) return this.#head;
    const [[name, line], version, ...pairs] = await this.#session.until(() => {
      if (this.#blocks.length > 0 || !this.#isGone) return this.#blocks[0];
      throw Object.assign(new Error(`the stream ended without a head (code ${this.resetCode})`), CUT_SHORT);
    }, "a response's head");
    const [, status, reason = ""] = /^([2-9]\d\d)(?: (.+))?$/.exec(line) ?? [];
    if (name !== ":status" || !status || `${version}` !== ":version,HTTP/1.1") {
      throw new Error(`a response began with ${name} ${line} ${version}`);
    }
    this.#head = { status: Number(status), reason, fields: checkedFields(pairs) };
    this.body = this.#bodyOf(this.#head);
    return this.#head;
  }

  #bodyOf({ status, fields }) {
    const isBodiless = this.#method === "HEAD" || status === 204 || status === 304;
    const length = isBodiless ? 0 : Number(fields.get("content-length") ?? NaN);
    const body = this.#wire.body({ status: 200, fields: new Fields() });
    const next = body.next.bind(body);
    body.next = async (limit) => {
      const piece = await next(limit);
      if (this.bytesReceived > length || (!piece && this.bytesReceived < length)) {
        throw new Error(`${this.bytesReceived} bytes came for a length of ${length}`);
      }
      if (!piece) body.trailers = checkedFields(this.#blocks.slice(1).flat());
      return piece;
    };
    return body;
  }

  async response() {
    const head = await this.head();
    return { ...head, interim: this.interim, body: await this.body.rest(), trailers: this.body.trailers };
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
      if (!this.#hasEnded) unsent.done(new Error("the stream is closed"));
      return;
    }
    const frames = [];
    for (let size; (size = Math.min(unsent.bytes.length, MAX_PAYLOAD, this.window, this.#session.window)) > 0;) {
      this.window -= size;
      this.#session.window -= size;
      this.#hasSentEnd = (this.#owed -= size) === 0;
      frames.push(data(this.id, this.#hasSentEnd ? FIN : 0, unsent.bytes.subarray(0, size)));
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
    const block = this.#ownTrailers && this.#session.block(toSpdyPairs(this.#ownTrailers));
    this.#session.write(block ? control(TYPE.headers, FIN, this.id, block) : data(this.id, FIN));
  }

  #acknowledge() {
    const { ownWindow, acknowledges } = this.#session;
    if (!acknowledges || this.#unacknowledged < ownWindow / 2 || this.#isGone) return;
    this.#session.write(control(TYPE.windowUpdate, 0, this.id, this.#unacknowledged));
    this.#unacknowledged = 0;
  }

  onFields(type, pairs) {
    if ((type === TYPE.reply) !== (this.#blocks.length === 0)) throw new Error("a stream must have one reply, first");
    this.#blocks.push(pairs);
  }

  onData(bytes) {
    if (this.#hasEnded || this.#blocks.length === 0) throw new Error("DATA outside a body");
    this.bytesReceived += bytes.length;
    this.#unacknowledged += bytes.length;
    if (bytes.length > 0 && !this.#isGone) this.#socket.push(bytes);
  }

  onEnd() {
    this.#hasEnded = true;
    this.#socket.push(null);
  }

  onGone() {
    this.#isGone = true;
    // What came before it in the same read is delivered first.
    if (!this.#hasEnded) setImmediate(() => this.#socket.destroy());
    this.flush();
  }
}
