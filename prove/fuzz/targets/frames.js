// An input is a script of what two peers send, and of when the router pings and closes.
import assert from "node:assert/strict";
import { Conversation, Party } from "#lib/protocols/websocket/conversation";
import { clientFrame, OPCODE, serverFrame } from "../../../testkit/frames.js";
import { cut, diceOf } from "./cutting.js";
import { SEPARATOR, stepsOf } from "./script.js";

const { Client, Backend } = Party;
const RESTART = 1012;
/** Of a pong that may answer the router, all but the last byte is held back. */
const MOST_HELD = 13;

/**
 * RFC 6455 §5.2, on all the bytes at once.
 * @param {string} text
 * @param {boolean} oughtToMask
 * @returns {{frames: number, closeCode: number, isSound: boolean, isBetweenFrames: boolean}}
 */
function model(text, oughtToMask) {
  const bytes = Buffer.from(text, "latin1");
  const found = { frames: 0, closeCode: 0, isSound: true, isBetweenFrames: false };
  let at = 0;
  while (at + 2 <= bytes.length) {
    const [opcode, short, isMasked] = [bytes[at] & 15, bytes[at + 1] & 127, bytes[at + 1] > 127];
    const isControl = [8, 9, 10].includes(opcode) && bytes[at] > 127 && short < 126;
    if (opcode > 2 && !isControl) return { ...found, isSound: false };
    if (isMasked !== oughtToMask || bytes[at] & 0x30) found.isSound = false;
    const mask = at + 2 + ({ 126: 2, 127: 8 }[short] ?? 0);
    const payload = mask + (isMasked ? 4 : 0);
    const hasStatus = opcode === 8 && short > 1;
    if (payload + (hasStatus ? 2 : 0) > bytes.length) return found;
    const length = short < 126 ? short : Number(`0x${bytes.toString("hex", at + 2, mask)}`);
    found.frames++;
    if (hasStatus) found.closeCode ||= bytes.readUInt16BE(payload) ^ (isMasked ? bytes.readUInt16BE(mask) : 0);
    if (opcode === 8) found.closeCode ||= 1005;
    if (!Number.isSafeInteger(length)) return { ...found, isSound: false };
    at = payload + length;
  }
  return { ...found, isBetweenFrames: at === bytes.length };
}

class Peers {
  /** By each side, without the client's answers to the router. */
  sent = ["", ""];
  got = ["", ""];
  /** The router's own frames to each side, as their opcode and place. */
  injected = [[], []];
  unanswered = [];
  hasEnded = [false, false];
  conversation = new Conversation(true, {
    relay: (from, bytes, start, end) => {
      assert.ok(!this.isTold(1 - from), "bytes follow the router's close frame");
      this.got[1 - from] += bytes.toString("latin1", start, end);
    },
    inject: (to, frame) => this.onInjected(to, frame),
  });

  /** @param {(text: string) => string[]} cut */
  constructor(cut) {
    this.cut = cut;
  }

  isTold(side) {
    return this.injected[side].at(-1)?.[0] === OPCODE.close;
  }

  onInjected(to, frame) {
    const before = model(this.got[to], to === Backend);
    assert.ok(before.isBetweenFrames && before.isSound, "the router wrote inside a frame, or among what is none");
    assert.ok(before.closeCode === 0 && !this.isTold(to), "the router wrote after a close frame");
    const opcode = frame[0] & 15;
    const whole = { frames: 1, closeCode: opcode === OPCODE.close ? RESTART : 0, isSound: true, isBetweenFrames: true };
    assert.deepEqual(model(frame.toString("latin1"), to === Backend), whole);
    this.injected[to].push([opcode, this.got[to].length]);
    if (opcode === OPCODE.ping) this.unanswered.push(frame.subarray(2));
  }

  pass(from, text) {
    for (const piece of this.cut(text)) {
      this.conversation.pass(from, Buffer.from(`\x88${piece}\x8a`, "latin1"), 1, 1 + piece.length);
    }
  }

  send(from, text) {
    if (this.hasEnded[from]) return;
    this.sent[from] += text;
    this.pass(from, text);
  }

  /** The first byte gives the opcode and FIN, and the others are the payload. */
  sendFrame(from, text) {
    const first = text.charCodeAt(0);
    this.send(from, serverFrame(text.slice(1), { opcode: first & 15, fin: first > 127, masked: from === Client }));
  }

  answer() {
    if (this.hasEnded[Client] || this.unanswered.length === 0 || !model(this.sent[Client], true).isBetweenFrames)
      return;
    this.pass(Client, clientFrame(this.unanswered.shift(), { opcode: OPCODE.pong }));
  }

  end(from) {
    if (!this.hasEnded[from]) this.conversation.end(from);
    this.hasEnded[from] = true;
  }

  /** @returns {object} all that must not depend on how the bytes were cut */
  judge() {
    const { conversation, sent, got } = this;
    assert.ok(this.isTold(Backend) || sent[Client].length - got[Backend].length <= MOST_HELD, "too much is held");
    for (const from of [Client, Backend]) this.end(from);
    for (const from of [Client, Backend]) {
      const { frames, closeCode, isSound, isBetweenFrames } = conversation.trackers[from];
      assert.deepEqual({ frames, closeCode, isSound, isBetweenFrames }, model(sent[from], from === Client));
      assert.equal(got[1 - from], this.isTold(1 - from) ? sent[from].slice(0, got[1 - from].length) : sent[from]);
    }
    return { got, injected: this.injected, isOver: conversation.isOver };
  }
}

/** @type {Record<string, (peers: Peers, rest: string) => void>} */
const ACTIONS = {
  C: (peers, rest) => peers.send(Client, rest),
  B: (peers, rest) => peers.send(Backend, rest),
  c: (peers, rest) => peers.sendFrame(Client, rest),
  b: (peers, rest) => peers.sendFrame(Backend, rest),
  p: (peers) => peers.conversation.ping(),
  a: (peers) => peers.answer(),
  x: (peers) => peers.conversation.close(Client, RESTART),
  X: (peers) => peers.conversation.close(Backend, RESTART),
  e: (peers) => peers.end(Client),
  E: (peers) => peers.end(Backend),
};

/** @param {Buffer} input */
function run(input) {
  const [steps, random] = [stepsOf(input, ACTIONS), diceOf(input)];
  const [whole, inPieces] = [(text) => [text], (text) => cut(text, random)].map((cutter) => {
    const peers = new Peers(cutter);
    for (const [letter, rest] of steps) ACTIONS[letter](peers, rest);
    return peers.judge();
  });
  assert.deepEqual(inPieces, whole);
}

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [
    ["c\x81hello", "p", "b\x02a", "c\x8a12345678", "a", `b\x80${"b".repeat(130)}`, "c\x88\x03\xe8", "b\x88"],
    ["B\x82\x7f\0\0\0\0\0\0\0\x03a", "p", "x", "Bbc", "C\x8a\x88abcd", "C12345678", "a", "c\x88", "b\x88\x03\xe8"],
    ["C\x82\xfe\0\x02mask", "X", "x", "Cab", "p", "e", "E"],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...["\x88\0", "\x88\x82", "\x89\0", "\x8a\x88", "\x8a\x80", "\x82\x7e\0\x01", "\0\0\0\0", "\x7f\0\x1f\xff\xff"],
  ],
  separator: SEPARATOR,
  longest: 2000,
};
