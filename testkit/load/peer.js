// One end of a WebSocket. Each end sends on its own clock, and checks all that it receives.
import { randomInt } from "node:crypto";
import { HEADER_LENGTH, MessageCheck, MessageWriter } from "./messages.js";

/** After its header, a message says how many its sender had received, and whether it is the last. */
const [RECEIVED, IS_LAST, EXTRA_LENGTH] = [0, 4, 5];
/** Each of a frame's three length encodings, and lengths on both sides of a TLS record's. */
const LENGTHS = [
  { share: 0.6, least: 29, most: 125 },
  { share: 0.3, least: 126, most: 2000 },
  { share: 0.09, least: 2001, most: 20_000 },
  { share: 0.01, least: 65_536, most: 140_000 },
];
/** So that a machine that cannot keep up is sent less. */
const MOST_UNANSWERED = 4;
const FRAGMENTED_SHARE = 0.25;
const FLOOD_LENGTH = { least: 30_000, most: 90_000 };
/** One message in each turn of a busy process's loop would not outrun a slow reader. */
const FLOOD_BURST = 16;
const SLOW_READ_MS = 100;
/** A write that takes this long has found every buffer on the way full. */
const BLOCKED_MS = 300;
const LONGEST_PAUSE_MS = 250;

/** With context takeover, so that each message depends on those before it. The small window saves memory. */
export const DEFLATE = {
  threshold: 0,
  // By default ten jobs of a process run in one turn of its loop, which starves these WebSockets once turns are long.
  concurrencyLimit: 10_000,
  serverMaxWindowBits: 11,
  clientMaxWindowBits: 11,
  zlibDeflateOptions: { level: 1, memLevel: 4 },
};

const lengthIn = ({ least, most }) => randomInt(least, most + 1);

function someLength() {
  let draw = Math.random();
  return lengthIn(LENGTHS.find(({ share }) => (draw -= share) < 0) ?? LENGTHS[0]);
}

/**
 * What both ends know of a WebSocket; it travels in the URL.
 * @typedef {object} Script
 * @property {number} id
 * @property {"ordinary" | "compressed" | "stuttering" | "slow client" | "slow app"} manner
 * @property {number} everyMs between two messages of one end
 * @property {boolean} [isEchoed] whether the other end is no Peer, and only sends each message back
 */

/** What the WebSockets of one process have seen. */
export class Counters {
  messages = 0;
  bytes = 0;
  /** Those whose flood has filled the way to a slow reader. */
  blocked = 0;
  /** @type {Record<number, number>} By code, but for those that followed the last messages. */
  closes = {};
  /** @type {Record<string, number>} */
  faults = {};

  /** @param {string} fault */
  fail(fault) {
    this.faults[fault] = (this.faults[fault] ?? 0) + 1;
  }
}

export class Peer {
  /** How many messages the other end has said that it received. */
  answered = 0;
  /** @type {Promise<boolean>} Resolves at the close: whether both ends had received the other's last message. */
  ended;
  #writer;
  #check;
  #acknowledged = 0;
  #hasSentLast = false;
  #hasReceivedLast = false;
  #readsSlowly;
  #socket;
  #side;
  #counters;

  /**
   * @param {import("ws").WebSocket} socket an open one
   * @param {{side: "client" | "app", script: Script, counters: Counters, splitters?: import("./split-writer.js").SplitWriter[]}} options
   */
  constructor(socket, { side, script, counters, splitters = [] }) {
    this.#socket = socket;
    this.#side = side;
    this.#counters = counters;
    this.script = script;
    this.#writer = new MessageWriter(script.id * 2 + Number(side === "app"));
    this.#check = new MessageCheck(script.id * 2 + Number(side === "client" && !script.isEchoed));
    this.isSlow = script.manner.startsWith("slow");
    this.#readsSlowly = script.manner === `slow ${side}`;
    for (const splitter of splitters) splitter.longestPauseMs = Math.min(script.everyMs, LONGEST_PAUSE_MS);
    if (script.manner === "compressed" && !socket.extensions) counters.fail("compression was not agreed");
    socket.on("message", (message) => this.#onMessage(message));
    socket.on("pong", () => counters.fail("a pong came that nobody had asked for"));
    socket.on("error", (error) => counters.fail(error.message));
    this.ended = new Promise((resolve) => socket.on("close", (code) => resolve(this.#close(code))));
    if (this.isSlow && !this.#readsSlowly) void this.#flood();
    else this.#sendInTurn();
  }

  get sent() {
    return this.#writer.count;
  }

  /** A slow reader reads at full speed from now on. */
  hurry() {
    this.#readsSlowly = false;
  }

  /** The app answers a last message with its own, and the client then closes. */
  finish() {
    this.hurry();
    if (this.#maySend) this.#send(someLength(), { isLast: true });
  }

  get #maySend() {
    return !this.#hasSentLast && this.#socket.readyState === this.#socket.OPEN;
  }

  #sendInTurn() {
    const turn = () => {
      if (!this.#maySend) return;
      // Were both ends to wait for an answer, neither would give one.
      const owesAnswer = this.#check.count > this.#acknowledged;
      if (owesAnswer || this.sent - this.answered < MOST_UNANSWERED) this.#send(someLength());
      this.#sendInTurn();
    };
    setTimeout(turn, Math.random() * 2 * this.script.everyMs);
  }

  async #flood() {
    let hasBlocked = false;
    const noteBlock = () => {
      if (!hasBlocked && this.#socket.bufferedAmount > 0) this.#counters.blocked++;
      hasBlocked ||= this.#socket.bufferedAmount > 0;
    };
    const sendLong = () => new Promise((onWritten) => this.#send(lengthIn(FLOOD_LENGTH), { onWritten }));
    while (this.#maySend) {
      const timer = setTimeout(noteBlock, BLOCKED_MS);
      await Promise.all(Array.from({ length: FLOOD_BURST }, sendLong));
      clearTimeout(timer);
      await new Promise(setImmediate);
    }
  }

  /**
   * @param {number} length
   * @param {{isLast?: boolean, onWritten?: () => void}} [options]
   */
  #send(length, { isLast = false, onWritten } = {}) {
    this.#hasSentLast = isLast;
    this.#acknowledged = this.#check.count;
    const extra = Buffer.allocUnsafe(EXTRA_LENGTH);
    extra.writeUInt32BE(this.#acknowledged, RECEIVED);
    extra[IS_LAST] = Number(isLast);
    let rest = this.#writer.write(Buffer.allocUnsafe(length), length, extra);
    while (Math.random() < FRAGMENTED_SHARE) {
      const cut = randomInt(rest.length + 1);
      this.#socket.send(rest.subarray(0, cut), { fin: false });
      rest = rest.subarray(cut);
    }
    this.#socket.send(rest, { fin: true }, onWritten);
  }

  /** @param {Buffer} message */
  #onMessage(message) {
    try {
      this.#check.add(message);
    } catch (error) {
      this.#counters.fail(error.message);
      return this.#socket.terminate();
    }
    this.answered = this.script.isEchoed ? this.#check.count : message.readUInt32BE(HEADER_LENGTH + RECEIVED);
    this.#counters.messages++;
    this.#counters.bytes += message.length;
    if (message[HEADER_LENGTH + IS_LAST]) this.#onLast();
    else if (this.#readsSlowly && !this.#socket.isPaused) this.#pause();
  }

  #onLast() {
    this.#hasReceivedLast = true;
    if (this.#side === "app") this.finish();
    else this.#socket.close(1000);
  }

  #pause() {
    this.#socket.pause();
    setTimeout(() => this.#socket.resume(), SLOW_READ_MS);
  }

  /** @param {number} code */
  #close(code) {
    const wasFinished = this.#hasReceivedLast && code === 1000;
    if (!wasFinished) this.#counters.closes[code] = (this.#counters.closes[code] ?? 0) + 1;
    return wasFinished;
  }
}
