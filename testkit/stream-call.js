import { Duplex } from "node:stream";
import { Call } from "./call.js";
import { Fields } from "./messages.js";
import { CUT_SHORT, Wire } from "./wire.js";

const MAX_PAYLOAD = 16_384;

/**
 * One stream of a `StreamSession`. A subclass gives the protocol's frames (`dataFrame`, `trailersFrame`, `resetFrame`
 * and `windowFrame`), and `parseHead`, `parseTrailers`, `isWindowDue` and `onFields`.
 */
export class StreamCall extends Call {
  /** The code of the router's RST_STREAM, once it has sent one. */
  resetCode;
  /** Whether the router has ended its side. */
  hasEnded = false;
  bytesReceived = 0;
  /** The heads that have come and have not been read, each as pairs. */
  heads = [];
  #method;
  #socket;
  #unsent = null;
  #unacknowledged = 0;
  #hasSentEnd;
  #isGone = false;
  /** The bytes of the request's stated length that are yet to be sent. */
  #owed;
  #ownTrailers;

  constructor(session, id, { method, ends, length = Infinity }) {
    super();
    this.id = id;
    this.session = session;
    this.#method = method;
    this.#hasSentEnd = ends;
    this.#owed = length;
    /** What the router's window for this stream lets it send. */
    this.window = session.initialWindow;
    this.#socket = new Duplex({
      read: () => this.acknowledge(),
      write: (bytes, _encoding, done) => {
        this.#unsent = { bytes, done };
        this.flush();
      },
      final: (done) => done(this.#sendEnd()),
    });
    this.wire = new Wire(this.#socket, { setNoDelay() {}, resetAndDestroy: () => this.cancel() });
  }

  write(piece) {
    return this.wire.write(piece);
  }

  async end(trailers) {
    this.#ownTrailers = trailers;
    this.#socket.end();
  }

  /** With no code, it sends the protocol's CANCEL. */
  cancel(code) {
    if (!this.#isGone) this.session.write(this.resetFrame(code));
    this.onGone();
    this.session.notify();
  }

  /** Stops reading the whole connection. */
  pause() {
    this.session.wire.pause();
  }

  resume() {
    this.session.wire.resume();
  }

  async nextHead() {
    const pairs = await this.session.until(() => {
      if (this.heads.length > 0 || !this.#isGone) return this.heads.shift();
      throw Object.assign(new Error(`the stream ended without a head (code ${this.resetCode})`), CUT_SHORT);
    }, "a response's head");
    return this.noteHead(this.parseHead(pairs), (head) => this.#bodyOf(head));
  }

  #bodyOf({ status, fields }) {
    const isBodiless = this.#method === "HEAD" || status === 204 || status === 304;
    const length = isBodiless ? 0 : Number(fields.get("content-length") ?? NaN);
    const body = this.wire.body({ status: 200, fields: new Fields() });
    const next = body.next.bind(body);
    body.next = async (limit) => {
      const piece = await next(limit);
      if (this.bytesReceived > length || (!piece && this.bytesReceived < length)) {
        throw new Error(`${this.bytesReceived} bytes came for a length of ${length}`);
      }
      if (!piece) body.trailers = this.parseTrailers();
      return piece;
    };
    return body;
  }

  /** Waits for the router to reset the stream, and returns the code. */
  wasReset() {
    return this.session.until(() => this.resetCode, "RST_STREAM");
  }

  // The rest is for the session and the subclass.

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
    for (let size; (size = Math.min(unsent.bytes.length, MAX_PAYLOAD, this.window, this.session.window)) > 0;) {
      this.window -= size;
      this.session.window -= size;
      this.#hasSentEnd = (this.#owed -= size) === 0;
      frames.push(this.dataFrame(this.#hasSentEnd, unsent.bytes.subarray(0, size)));
      unsent.bytes = unsent.bytes.subarray(size);
    }
    if (frames.length > 0) this.session.write(...frames);
    if (unsent.bytes.length > 0) return;
    this.#unsent = null;
    unsent.done();
  }

  #sendEnd() {
    if (this.#hasSentEnd || this.#isGone) return;
    this.#hasSentEnd = true;
    this.session.write(this.#ownTrailers ? this.trailersFrame(this.#ownTrailers) : this.dataFrame(true));
  }

  acknowledge() {
    if (this.#isGone || !this.isWindowDue(this.#unacknowledged)) return;
    this.session.write(this.windowFrame(this.#unacknowledged));
    this.#unacknowledged = 0;
  }

  onData(bytes) {
    this.bytesReceived += bytes.length;
    this.#unacknowledged += bytes.length;
    if (bytes.length > 0 && !this.#isGone) this.#socket.push(bytes);
  }

  onEnd() {
    this.hasEnded = true;
    if (!this.#isGone) this.#socket.push(null);
  }

  onReset(code) {
    this.resetCode ??= code;
    this.onGone();
  }

  onGone() {
    this.#isGone = true;
    // What came before it in the same read is delivered first.
    if (!this.hasEnded) setImmediate(() => this.#socket.destroy());
    this.flush();
  }
}
