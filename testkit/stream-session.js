import { Changes } from "./waiting.js";

/**
 * A session of `downstreams.js` that carries many streams, with the means to send any frame and to see what the router says
 * of the connection. A subclass gives `open` and `pairsFor`, and hands its reader of frames to `readWith`.
 */
export class StreamSession {
  /** The router's, by number, once they have come. */
  settings;
  /** Each is `{ lastStream, code }`, and in HTTP/2 has `text` too. */
  goAways = [];
  calls = new Map();
  #protocol;
  #nextId = 1;
  #changes = new Changes();

  /** `protocol` is `{ Call, toPairs, defaultWindow }`. `ownWindow` is each stream's, for what the router sends. */
  constructor(wire, protocol, ownWindow) {
    this.wire = wire;
    this.#protocol = protocol;
    this.ownWindow = ownWindow;
    this.initialWindow = protocol.defaultWindow;
    /** What the router's window for the connection lets it send. */
    this.window = protocol.defaultWindow;
  }

  write(...frames) {
    return this.wire.write(...frames);
  }

  until(probe, what) {
    return this.#changes.until(probe, what);
  }

  /** A stream on which nothing has been sent. */
  newCall(options = {}) {
    const call = new this.#protocol.Call(this, this.#nextId, options);
    this.calls.set(call.id, call);
    this.#nextId += 2;
    if (this.wire.ending) call.onGone();
    return call;
  }

  send({ body, length = body?.length, streaming = false, ...request }) {
    const pairs = [...this.pairsFor(request), ...this.#protocol.toPairs({ "content-length": length })];
    const call = this.open(pairs, { method: request.method, length, ends: !streaming && !length });
    if (body?.length) call.write(body);
    return call;
  }

  goAway() {
    return this.until(() => this.goAways[0], "GOAWAY");
  }

  close() {
    this.wire.close();
  }

  // The rest is for the subclass and the calls.

  notify() {
    this.#changes.notify();
  }

  readWith(read) {
    const { socket } = this.wire;
    socket.removeAllListeners("data").on("data", (piece) => {
      read(piece);
      this.#changes.notify();
    });
    for (const event of ["end", "close"]) socket.on(event, () => this.#onGone());
  }

  onWindowUpdate(id, increment) {
    const owner = id === 0 ? this : this.calls.get(id);
    if (owner) owner.window += increment;
    this.#flush();
  }

  onInitialWindow(window = this.#protocol.defaultWindow) {
    for (const call of this.calls.values()) call.window += window - this.initialWindow;
    this.initialWindow = window;
    this.#flush();
  }

  #flush() {
    for (const call of this.calls.values()) call.flush();
  }

  #onGone() {
    for (const call of this.calls.values()) call.onGone();
    this.#changes.notify();
  }
}
