import assert from "node:assert/strict";
import { FLAG, FRAME, frameReader, MAX_PAYLOAD, PREFACE, SETTING } from "../../../testkit/http2-frames.js";
import { ReferenceDecoder } from "./reference-decoder.js";
import { StreamJudge } from "./stream-judge.js";

const HEAD_LENGTH = 9;
const uint31 = (payload) => (payload.length < 4 ? 0 : payload.readUInt32BE(0) & 0x7fffffff);

function* settingsIn(payload) {
  for (let at = 0; at + 6 <= payload.length; at += 6) yield [payload.readUInt16BE(at), payload.readUInt32BE(at + 2)];
}

/** Holds the router's frames to HTTP/2, given what it has read so far. */
export class Http2Judge extends StreamJudge {
  #isRouterClient;
  #decoder = new ReferenceDecoder();
  #readPeer = frameReader((...frame) => this.#onPeerFrame(...frame));
  #readRouter = frameReader((...frame) => this.#onRouterFrame(...frame));
  #prefaceLeft = PREFACE.length;
  #frames = 0;
  #block = null;
  /** The peer's SETTINGS. Each holds from the router's acknowledgement on. */
  #unacknowledged = [];
  #mostStreams = Infinity;
  #lastAccepted = Infinity;
  #isPeerLeaving = false;
  lastOpened = -1;

  /** @param {"client" | "backend"} peer */
  constructor(peer) {
    super(65_535);
    this.#isRouterClient = peer === "backend";
  }

  /** @param {Buffer} bytes */
  fromPeer(bytes) {
    if (!this.#isRouterClient) bytes = this.#afterPreface(bytes);
    this.unfinished += bytes.length;
    this.#readPeer(bytes);
  }

  /** @param {Buffer} bytes */
  fromRouter(bytes) {
    this.#readRouter(this.#isRouterClient ? this.#afterPreface(bytes) : bytes);
  }

  onTurnEnd(session) {
    super.onTurnEnd(session);
    if (this.#isPeerLeaving) this.#mostStreams = 0;
    assert.ok(session.isClosed || this.#unacknowledged.length === 0, "SETTINGS are not acknowledged");
  }

  #afterPreface(bytes) {
    const rest = bytes.subarray(this.#prefaceLeft);
    this.#prefaceLeft -= bytes.length - rest.length;
    return rest;
  }

  #onPeerFrame(type, flags, id, payload) {
    const isLast = (flags & FLAG.endStream) !== 0;
    this.unfinished -= HEAD_LENGTH + payload.length;
    id &= 0x7fffffff;
    switch (type) {
      case FRAME.data: {
        const content = flags & FLAG.padded ? payload.subarray(1, payload.length - payload[0]) : payload;
        return this.onPeerData(id, content.latin1Slice(), payload.length, isLast);
      }
      case FRAME.headers:
        if (!this.#isRouterClient) this.open(id);
        if (this.streams.has(id)) this.streams.get(id).hasPeerHead = true;
        return this.onPeerData(id, "", 0, isLast);
      case FRAME.reset:
        return this.onPeerReset(id);
      case FRAME.settings:
        return flags & FLAG.ack || this.#unacknowledged.push([...settingsIn(payload)]);
      case FRAME.goAway:
        return (this.#isPeerLeaving = true);
      case FRAME.windowUpdate:
        return this.onPeerWindow(id, uint31(payload));
    }
  }

  #onRouterFrame(type, flags, id, payload) {
    assert.ok(this.#frames++ > 0 || type === FRAME.settings, "the first frame is not SETTINGS");
    assert.ok(payload.length <= MAX_PAYLOAD, "a frame is too long");
    assert.equal(type === FRAME.continuation ? id : undefined, this.#block?.id, "a field block is interrupted");
    switch (type) {
      case FRAME.data:
        this.onRouterData(id, payload);
        return flags & FLAG.endStream && this.onRouterEnd(id);
      case FRAME.headers:
        this.#block = { id, pieces: [], isLast: flags & FLAG.endStream };
        return this.#onFragment(flags, payload);
      case FRAME.continuation:
        return this.#onFragment(flags, payload);
      case FRAME.reset:
        assert.ok(this.streams.has(id) || this.unfinished > 0 || !this.#isRouterClient, "an idle stream is reset");
        return this.onRouterReset(id);
      case FRAME.settings:
        if (flags & FLAG.ack) return this.#onAcknowledged(this.#unacknowledged.shift());
        return (this.initialOffer = new Map(settingsIn(payload)).get(SETTING.window));
      case FRAME.goAway:
        assert.ok(uint31(payload) <= this.#lastAccepted, "a GOAWAY takes back a refusal");
        this.#lastAccepted = uint31(payload);
        return this.#assertRefusedAfter(this.#lastAccepted);
      case FRAME.windowUpdate:
        return this.onRouterWindow(id, payload.readUInt32BE(0));
    }
  }

  #assertRefusedAfter(lastId) {
    if (this.#isRouterClient) return;
    for (const [id, { fromRouter }] of this.streams) {
      assert.ok(id <= lastId || fromRouter.fields === null, "a GOAWAY disowns a stream that was answered");
    }
  }

  #onAcknowledged(settings) {
    for (const [setting, value] of settings) {
      if (setting === SETTING.window) this.initialWindow = value;
      if (setting === SETTING.streams && !this.#isPeerLeaving) this.#mostStreams = value;
      if (setting === SETTING.tableSize) this.#decoder.limitTable(value);
    }
  }

  #onFragment(flags, fragment) {
    const { id, pieces, isLast } = this.#block;
    pieces.push(fragment);
    if (!(flags & FLAG.endHeaders)) return;
    this.#block = null;
    const pairs = this.#decoder.decode(Buffer.concat(pieces));
    const isHead = (this.streams.get(id)?.fromRouter.fields ?? null) === null;
    if (isHead && this.#isRouterClient) this.#onRequest(id);
    else if (isHead) this.#onResponse(id, pairs);
    assert.ok(isHead || isLast, "trailers do not end their stream");
    assert.ok(!pairs.some(([, value]) => /^[ \t]|[ \t]$/.test(value)), "a value has blanks around it");
    this.onRouterFields(id, pairs);
    if (isLast) this.onRouterEnd(id);
  }

  #onRequest(id) {
    const open = [...this.streams.values()].filter(({ isOpen, fromRouter }) => isOpen && fromRouter.fields !== null);
    assert.ok(open.length < this.#mostStreams, "a backend gets a stream that it does not allow");
    assert.ok(id % 2 === 1 && id > this.lastOpened, "a stream's id is out of order");
    this.open((this.lastOpened = id));
  }

  #onResponse(id, pairs) {
    assert.ok(id <= this.#lastAccepted, "a response is on a stream that was not accepted");
    assert.match(`${pairs[0]}`, /^:status,(?!101)[1-9]\d\d$/);
  }
}
