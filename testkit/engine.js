// The router's HTTP/2 and SPDY sessions, with no socket under them.
import { forEachField } from "#lib/protocols/http/fields";
import { Http2ClientSession } from "#lib/protocols/http2/client-session";
import { Http2ServerSession } from "#lib/protocols/http2/server-session";
import { SpdyServerSession } from "#lib/protocols/spdy/server-session";

const LIMITS = { streams: 128, controlFrames: 1000, requestHead: 65_536, requestFields: 1000, responseHead: 65_536 };
export const UPLOAD = { method: "POST", scheme: "http", authority: "a.test", path: "/" };

export const linesOf = (pairs) => pairs.map(([name, value]) => `${name}: ${value}\r\n`).join("");

function describe(section) {
  const { failure, method, path, status } = section;
  const fields = [];
  if (failure === null) forEachField(section.toFields().without(0), (name, value) => fields.push([name, value]));
  return { failure, method, path, status, fields };
}

/** A stream's handler that notes what it is told. */
class Recorder {
  sections = [];
  pieces = [];
  length = 0;
  hasEnded = false;
  resetCode = null;
  #onEnd;
  /** Resolves at the peer's end or reset. */
  ended = new Promise((resolve) => (this.#onEnd = resolve));

  constructor(stream) {
    this.stream = stream;
    stream.handler = this;
  }

  get body() {
    return Buffer.concat(this.pieces).toString("latin1");
  }

  write(bytes) {
    this.stream.write(bytes, 0, bytes.length);
  }

  onFields(section) {
    this.sections.push(describe(section));
  }

  onData(bytes, start, end) {
    this.length += end - start;
    this.pieces.push(bytes.subarray(start, end));
  }

  onEnd() {
    this.hasEnded = true;
    this.#onEnd();
  }

  onReset(code) {
    this.resetCode = code;
    this.#onEnd();
  }

  onException(error) {
    throw error;
  }

  onBlocked() {}
  onDrain() {}
  onClosed() {}
}

const SESSIONS = {
  client: (owner, limits) => new Http2ClientSession(owner, limits),
  server: (owner, limits) => new Http2ServerSession(owner, limits, false),
  spdy: (owner, limits) => new SpdyServerSession(owner, limits, "SPDY/3.1"),
};

/** The owner of a session. `kind` is "client", "server" or "spdy". */
export class Engine {
  /** A `Recorder` for each stream that it has had. */
  streams = [];
  flushesAsked = 0;

  constructor(kind, { limits, onFlushDue, onStream } = {}) {
    this.hooks = { onFlushDue, onStream };
    this.session = SESSIONS[kind](this, { ...LIMITS, ...limits });
  }

  read(...pieces) {
    for (const piece of pieces) this.session.read(piece, 0, piece.length);
  }

  /** Returns the pieces that the session has to send. */
  flush() {
    const pieces = [];
    this.session.flush({ write: (bytes, start, end) => pieces.push(bytes.subarray(start, end)) });
    return pieces;
  }

  request(line = UPLOAD, pairs = []) {
    return this.#record(this.session.request(line, linesOf(pairs)));
  }

  #record(stream) {
    this.streams.push(new Recorder(stream));
    return this.streams.at(-1);
  }

  onStream(stream) {
    const recorder = this.#record(stream);
    this.hooks.onStream?.(recorder);
  }

  onFlushDue() {
    this.flushesAsked++;
    this.hooks.onFlushDue?.();
  }

  onStreamLimit() {}
  onStreamClosed() {}
}

/** Single bytes, short runs and long ones. */
export function cutUp(bytes, random) {
  const pieces = [];
  for (let at = 0; at < bytes.length;) {
    pieces.push(bytes.subarray(at, (at += random.between(1, random.pick([1, 1, 9, 40, 600, 30_000])))));
  }
  return pieces;
}

/** The bytes whole, one at a time, and cut in two at each place. */
export function everyCut(bytes) {
  const halves = [...bytes.keys()].map((at) => [bytes.subarray(0, at), bytes.subarray(at)]);
  return [...halves, [...bytes].map((byte) => Buffer.of(byte))];
}
