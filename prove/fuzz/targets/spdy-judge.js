import assert from "node:assert/strict";
import { Compression, FIN, frameReader, RESET, SETTING, TYPE } from "../../../testkit/spdy-frames.js";
import { StreamJudge } from "./stream-judge.js";

const HEAD_LENGTH = 8;
const PERSISTED = 0x02;

/** @type {(entries: Buffer) => number | undefined} Of repeats, the first counts. */
function windowIn(entries) {
  for (let at = 0; at + 8 <= entries.length; at += 8) {
    const isWindow = entries.readUIntBE(at + 1, 3) === SETTING.window && !(entries[at] & PERSISTED);
    if (isWindow) return entries.readUInt32BE(at + 4);
  }
}

/** Holds the router's frames to SPDY, given what it has read so far. */
export class SpdyJudge extends StreamJudge {
  #compression = new Compression();
  #latestWindow = this.initialWindow;
  #lastAccepted = Infinity;
  #isLost = false;
  #rest = Buffer.alloc(0);
  #readPeer = frameReader((frame) => this.#onPeerFrame(frame));
  #readRouter = frameReader((frame) => this.#onRouterFrame(frame));

  /** @param {string} protocol */
  constructor(protocol) {
    super(64 * 1024);
    if (protocol === "SPDY/3") this.connectionWindow = Infinity;
  }

  /** @param {Buffer} bytes */
  fromPeer(bytes) {
    let rest = Buffer.concat([this.#rest, bytes]);
    for (let end; rest.length >= HEAD_LENGTH && rest.length >= (end = HEAD_LENGTH + rest.readUIntBE(5, 3));) {
      // The router ends a connection at another version.
      this.#isLost ||= rest[0] >= 0x80 && rest.readUInt16BE(0) !== 0x8003;
      if (!this.#isLost) this.#readPeer(rest.subarray(0, end));
      rest = rest.subarray(end);
    }
    this.#rest = rest;
    this.unfinished = rest.length;
  }

  /** @param {Buffer} bytes */
  fromRouter(bytes) {
    this.#readRouter(bytes);
  }

  /** SETTINGS are not acknowledged, so until the turn ends the largest window counts. */
  onTurnEnd(session) {
    this.initialWindow = this.#latestWindow;
    super.onTurnEnd(session);
  }

  #onPeerFrame({ type, flags, id, payload }) {
    const isLast = (flags & FIN) !== 0;
    id &= 0x7fffffff;
    if (type === undefined) this.onPeerData(id, payload.latin1Slice(), payload.length, isLast);
    if (type === TYPE.open) this.open(id);
    if (type === TYPE.open || type === TYPE.headers) this.onPeerData(id, "", 0, isLast);
    if (type === TYPE.reset) this.onPeerReset(id);
    if (type === TYPE.windowUpdate && payload.length === 4) this.onPeerWindow(id, payload.readUInt32BE(0) & 0x7fffffff);
    if (type !== TYPE.settings) return;
    this.#latestWindow = windowIn(payload) ?? this.#latestWindow;
    this.initialWindow = Math.max(this.initialWindow, this.#latestWindow);
  }

  #onRouterFrame({ type, flags, id, payload }) {
    if (type === TYPE.settings) this.initialOffer = windowIn(payload);
    if (type === TYPE.goAway) this.#lastAccepted = id;
    if (type === TYPE.windowUpdate) this.onRouterWindow(id, payload.readUInt32BE(0));
    // That one is for DATA on a stream that may yet be opened.
    if (type === TYPE.reset && payload.readUInt32BE(0) !== RESET.invalid) this.onRouterReset(id);
    if (![undefined, TYPE.reply, TYPE.headers].includes(type)) return;

    assert.ok(id % 2 === 1 && id <= this.#lastAccepted, "a frame is on a stream that was not accepted");
    assert.equal(
      !this.streams.get(id)?.fromRouter.fields,
      type === TYPE.reply,
      "a stream must start with its one reply",
    );
    if (type === undefined) this.onRouterData(id, payload);
    else this.#onBlock(id, this.#compression.inflate(payload));
    if (flags & FIN) this.onRouterEnd(id);
  }

  #onBlock(id, pairs) {
    assert.equal(new Map(pairs).size, pairs.length, "a name is repeated");
    assert.ok(!pairs.some(([, value]) => /^\0|\0\0|\0$/.test(value)), "an empty value stands among others");
    const parted = pairs.flatMap(([name, values]) => values.split("\0").map((value) => [name, value]));
    this.onRouterFields(id, parted);
    assert.match(this.streams.get(id).fromRouter.fields.get(":status"), /^[2-9]\d\d( |$)/);
  }
}
