import assert from "node:assert/strict";

const NAME = /^:?[!#$%&'*+.^_`|~0-9a-z-]+$/;
const VALUE = /^[\t -~\x80-\xff]*$/;
const HOP_BY_HOP = /^(connection|keep-alive|proxy-connection|transfer-encoding|upgrade)$/;

/** One stream, as the frames on the wire show it. */
class Account {
  fromPeer = { body: "", hasEnded: false };
  fromRouter = { fields: null, body: "", hasEnded: false };
  /** What the peer has added to the router's window, and the router to the peer's, less what the peer has sent. */
  granted = 0;
  offered = 0;
  hasPeerHead = false;
  isResetByPeer = false;
  /** The router has sent a reset, or has had time to act on the peer's. */
  isReset = false;

  get isOpen() {
    return !this.isReset && !this.isResetByPeer && !(this.fromPeer.hasEnded && this.fromRouter.hasEnded);
  }
}

/** Holds the router to the rules that HTTP/2 and SPDY share, on one connection. A subclass reads the frames. */
export class StreamJudge {
  /** @type {Map<number, Account>} */
  streams = new Map();
  /** How many bytes the router has read of a frame that is unfinished. It may already have acted on them. */
  unfinished = 0;
  /** What the router may send on a new stream, and the peer. */
  initialWindow;
  initialOffer = 0;
  connectionWindow;

  /** @param {number} window */
  constructor(window) {
    this.initialWindow = this.connectionWindow = window;
  }

  open(id) {
    if (!this.streams.has(id)) this.streams.set(id, new Account());
    return this.streams.get(id);
  }

  // From the peer, as the router reads it

  onPeerData(id, content, length, isLast) {
    const stream = this.streams.get(id);
    if (stream === undefined || stream.fromPeer.hasEnded || stream.isResetByPeer) return;
    stream.offered -= length;
    stream.fromPeer.body += content;
    stream.fromPeer.hasEnded = isLast;
  }

  onPeerWindow(id, increment) {
    if (id === 0) this.connectionWindow += increment;
    else if (this.streams.has(id)) this.streams.get(id).granted += increment;
  }

  onPeerReset(id) {
    if (this.streams.has(id)) this.streams.get(id).isResetByPeer = true;
  }

  // From the router

  #known(id) {
    const stream = this.unfinished > 0 ? this.open(id) : this.streams.get(id);
    assert.ok(stream, "a frame is on a stream that was never opened");
    return stream;
  }

  #sending(id) {
    const stream = this.#known(id);
    assert.ok(!stream.isReset && !stream.fromRouter.hasEnded, "a frame follows the end of its stream");
    return stream;
  }

  onRouterFields(id, pairs) {
    const { fromRouter } = this.#sending(id);
    for (const [name, value] of pairs) {
      assert.ok(NAME.test(name) && VALUE.test(value) && !HOP_BY_HOP.test(name), "a field is not valid");
      assert.ok(fromRouter.fields === null || name[0] !== ":", "a stream has a second head");
    }
    const fields = new Map(pairs);
    if (!(fields.get(":status") < 200)) fromRouter.fields ??= fields;
  }

  onRouterData(id, payload) {
    const { fromRouter, granted } = this.#sending(id);
    assert.ok(fromRouter.fields, "a body comes before its head");
    fromRouter.body += payload.latin1Slice();
    this.connectionWindow -= payload.length;
    if (payload.length === 0) return;
    assert.ok(fromRouter.body.length <= this.initialWindow + granted, "a stream's window is overrun");
    assert.ok(this.connectionWindow >= 0, "the connection's window is overrun");
    assert.ok(!(fromRouter.body.length > fromRouter.fields.get("content-length")), "a body passes its stated length");
  }

  onRouterEnd(id) {
    const { fromRouter } = this.#sending(id);
    assert.ok(fromRouter.fields, "a stream ends before its head");
    fromRouter.hasEnded = true;
  }

  onRouterWindow(id, increment) {
    assert.ok(increment > 0 && increment < 2 ** 31, "a window is opened by too little or too much");
    if (id === 0) return;
    assert.ok(!this.#known(id).isReset, "a window is opened on a stream that was reset");
    this.#known(id).offered += increment;
  }

  onRouterReset(id) {
    this.open(id).isReset = true;
  }

  /**
   * The router has now sent all that it meant to, so its own windows must be the ones on the wire.
   * @param {import("#lib/protocols/streams/session").Session} session
   */
  onTurnEnd(session) {
    for (const stream of this.streams.values()) stream.isReset ||= stream.isResetByPeer;
    if (session.isClosed) return;
    assert.equal(session.sendWindow, this.connectionWindow, "the connection's window is miscounted");
    assert.ok(session.windowBudget >= 0, "windows have grown past their budget");
    for (const [id, own] of session.streams) {
      const { granted, offered, fromRouter, isReset } = this.#known(id);
      assert.ok(!isReset, "a stream outlives its reset");
      assert.equal(own.sendWindow, this.initialWindow + granted - fromRouter.body.length, "a window is miscounted");
      assert.ok(!own.hasUnsent || own.sendWindow <= 0 || session.roomFor(own) <= 0, "bytes wait that could be sent");
      assert.ok(own.unread === null || own.isPaused, "bytes wait that could be read");
      if (own.receiveWindow === null || own.hasReceivedEnd || this.unfinished > 0) continue;
      assert.equal(own.receiveWindow.left, this.initialOffer + offered, "the peer's window is miscounted");
      assert.ok(own.receiveWindow.left > 0 || own.unread !== null, "a window stays shut with nothing to read");
    }
  }
}
