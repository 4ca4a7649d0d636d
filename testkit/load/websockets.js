import { setTimeout as delay } from "node:timers/promises";
import {
  ABNORMAL_CLOSURE,
  closeCodeOf,
  FrameReader,
  FrameWriter,
  OPCODE,
  PLANNED_CLOSE,
  WEBSOCKET_ACCEPT,
} from "../frames.js";
import { Changes } from "../waiting.js";
import { request } from "../wire.js";
import { expectStatus, targetOf } from "./connection.js";
import { Wrong } from "./content.js";
import { DEFLATE, HEADER_LENGTH, LONGEST_MESSAGE, MessageCheck, MessageWriter } from "./messages.js";
import { cut } from "./outcomes.js";
import { somewhereIn } from "./split-writer.js";

/**
 * @typedef {object} Plan
 * @property {string} host
 * @property {string} ending one of `ENDINGS`
 * @property {number} [everyMs] between two messages of `chat`, on average
 * @property {number} [pause] the most milliseconds that `chat`, and the app, stop for inside a frame
 * @property {boolean} [isCompressed]
 * @property {"client" | "app"} [slowReader] makes `chat` a flood
 */

export const ENDINGS = ["closed", "client half-closes", "client resets", "app resets", "app half-closes"];
export const SLOW_READ_MS = 100;
/** A write that takes this long has found every buffer on the way full. */
export const BLOCKED_MS = 300;
/** So many of the longest messages fill the kernel's buffers, and leave bytes waiting in the router. */
const FLOOD = 40;
/** One message in each turn of a busy process's loop would not outrun a slow reader. */
const BURST = 5;
/** Each of a frame's three length encodings, and lengths on both sides of a TLS record's. */
const LONGEST = [
  [70, 300],
  [26, 20_000],
  [4, LONGEST_MESSAGE],
];
/** About 2 KB on average, so that one process keeps up with thousands of WebSockets. */
const LONGEST_IN_CHAT = [
  [60, 125],
  [30, 2000],
  [9, 20_000],
  [1, LONGEST_MESSAGE],
];

/** A client's end of one WebSocket. The app echoes every message. */
export class EchoClient {
  #counts;
  #wire;
  #visit;
  #random;
  #frames = new FrameWriter("client");
  /** @type {"open" | "mid-frame" | "ending" | "closed"} "ending" once it has sent its last byte */
  #state = "open";
  #hasEnded = false;
  #fault;
  #changes = new Changes();
  #chatting = new AbortController();

  /**
   * @param {import("../wire.js").Wire} wire
   * @param {import("./outcomes.js").Visit} visit
   * @param {import("../random.js").Random} random
   * @param {import("./outcomes.js").Outcomes} counts
   */
  constructor(wire, visit, random, counts) {
    this.#wire = wire;
    this.#visit = Object.assign(visit, { closeCode: ABNORMAL_CLOSURE });
    this.#random = random;
    this.#counts = counts;
    this.sent = new MessageWriter(visit.id, visit.plan.isCompressed);
    this.echoes = new MessageCheck(visit.id, visit.plan.isCompressed, counts);
    void this.#readToEnd();
  }

  /**
   * Sends messages, and checks their echoes. It pauses at any byte, so a tunnel at rest is mostly inside a frame.
   * @type {(count: number, pause: number) => Promise<void>}
   */
  async exchange(count, pause) {
    if (this.#state === "open") {
      const bytes = this.#compose(count).take();
      const middle = somewhereIn(bytes, () => this.#random.fraction());
      void this.#wire.write(bytes.subarray(0, middle));
      this.#state = "mid-frame";
      await delay(pause);
      this.#state = "open";
      void this.#wire.write(bytes.subarray(middle));
      void this.#flush();
    } else await this.#untilEnd();
    await this.#untilEchoed();
  }

  /** @param {number} pause for which the client reads nothing */
  async flood(pause) {
    this.#wire.pause();
    void this.#sendLongest(FLOOD);
    await delay(pause);
    this.#wire.resume();
    await this.#untilEchoed();
  }

  /** Keeps sending as the plan says, until `finish` or a close. */
  async chat() {
    const { everyMs, pause = 0, slowReader } = this.#visit.plan;
    const { signal } = this.#chatting;
    while (slowReader && !signal.aborted) {
      const timer = setTimeout(() => slowReader === "app" && this.#counts.blocked.add(this.#visit.id), BLOCKED_MS);
      await this.#sendLongest(BURST);
      clearTimeout(timer);
      await new Promise(setImmediate);
    }
    while (await delay(this.#random.between(0, 2 * everyMs), true, { signal }).catch(() => false)) {
      await this.exchange(1, this.#random.between(0, pause));
    }
  }

  /** Ends `chat`. A slow client reads at full speed from now on. */
  finish() {
    this.#chatting.abort();
  }

  terminate() {
    this.#wire.close();
  }

  /** @param {() => Promise<number>} askApp how many messages it has had */
  async end(askApp) {
    if (this.#fault) throw this.#fault;
    const { ending } = this.#visit.plan;
    const frames = this.#compose(20);
    if (ending === "closed") {
      frames.add(OPCODE.close, true, PLANNED_CLOSE);
      void this.#flush();
      this.#state = "ending";
      await this.#untilFin();
      if (this.#state !== "closed") throw cut("the close frame got no answer");
      this.#wire.end();
    } else if (ending === "client half-closes") {
      this.#wire.end(frames.take());
      this.#state = "ending";
      await this.#untilFin();
    } else if (ending === "client resets") {
      await this.#flush();
      this.#wire.reset();
    } else {
      frames.add(OPCODE.text, true, Buffer.from(ending));
      void this.#flush();
      await (ending === "app resets" ? this.#untilEnd() : this.#sendAfterFin(askApp));
    }
  }

  /** @param {() => Promise<number>} askApp */
  async #sendAfterFin(askApp) {
    await this.#untilFin();
    this.#wire.end(this.#compose(20).take());
    const heard = await askApp();
    if (heard !== this.sent.count) throw cut(`the app had ${heard} of ${this.sent.count} messages`);
  }

  /** @type {(count: number) => FrameWriter} */
  #compose(count) {
    const random = this.#random;
    const oddOne = random.between(0, count - 1);
    for (let index = 0; index < count; index++) {
      if (index !== oddOne) this.sent.addTo(this.#frames, HEADER_LENGTH + ((index + oddOne) % 37));
      else {
        const length = random.between(
          HEADER_LENGTH,
          random.weigh(this.#visit.plan.everyMs ? LONGEST_IN_CHAT : LONGEST),
        );
        this.sent.addTo(this.#frames, length, random.chance(0.5) ? random.between(2, 20) : 1);
      }
    }
    return this.#frames;
  }

  /** @type {(count: number) => Promise<unknown>} resolves when the kernel has them */
  #sendLongest(count) {
    for (let turn = 0; turn < count; turn++) this.sent.addTo(this.#frames, LONGEST_MESSAGE);
    return this.#flush();
  }

  /** Sends the frames that wait, unless they would fall inside another, or after the last. */
  async #flush() {
    if (this.#state !== "open") return;
    const bytes = this.#frames.take();
    if (this.#visit.closeCode !== ABNORMAL_CLOSURE) {
      this.#state = "ending";
      this.#wire.end(bytes);
    } else if (bytes.length > 0) await this.#wire.write(bytes);
  }

  async #readToEnd() {
    const reader = new FrameReader("client", (...frame) => this.#onFrame(...frame));
    try {
      for (let piece; (piece = await this.#wire.readSome());) {
        reader.add(piece);
        this.#changes.notify();
        if (this.#visit.plan.slowReader !== "client" || this.#chatting.signal.aborted) continue;
        this.#wire.pause();
        await delay(SLOW_READ_MS);
        this.#wire.resume();
      }
    } catch (error) {
      this.#fault ??= error;
    }
    this.#hasEnded = true;
    this.finish();
    this.#changes.notify();
  }

  /** @type {(isDone: () => boolean, what: string) => Promise<void>} also returns at the connection's end */
  async #until(isDone, what) {
    await this.#changes.until(() => this.#hasEnded || (!this.#fault && isDone()) || undefined, what);
    if (this.#fault) throw this.#fault;
  }

  #untilEnd() {
    return this.#until(() => false, "the WebSocket's end");
  }

  async #untilEchoed() {
    await this.#until(() => this.echoes.count === this.sent.count, "echoes");
    if (this.echoes.count < this.sent.count) throw cut(`${this.#wire.ending} before all had been echoed`);
  }

  async #untilFin() {
    await this.#untilEchoed();
    await this.#untilEnd();
    if (this.#wire.ending !== "fin") throw cut("a reset came in place of a FIN");
  }

  /** @type {import("../frames.js").OnFrame} */
  #onFrame(opcode, isFinal, bytes, start, end) {
    if (opcode === OPCODE.close) this.#onClose(bytes.subarray(start, end));
    else if (opcode !== OPCODE.ping) this.echoes.addFrame(opcode, isFinal, bytes, start, end);
    else {
      this.#frames.add(OPCODE.pong, true, bytes, start, end);
      void this.#flush();
    }
  }

  /** @param {Buffer} payload */
  #onClose(payload) {
    const code = closeCodeOf(payload);
    if (code === undefined) {
      if (this.echoes.count < this.sent.count) throw new Wrong("the last messages were lost");
      this.#state = "closed";
      return;
    }
    this.#visit.closeCode = code;
    this.#fault = new Wrong(`closed with ${code}`);
    this.#frames.add(OPCODE.close, true, payload);
    void this.#flush();
    this.finish();
  }
}

/** @typedef {{address: string, ports: {plain: number}}} App */

/** @type {(app: App, id: number) => Promise<number>} asks the app itself, with no router between */
async function messagesHeardBy({ address, ports }, id) {
  const { body } = await request(ports.plain, { address, target: `/heard${targetOf(id, {})}` }).catch((error) => {
    throw error.code === "ECONNREFUSED" ? cut("the app is gone") : error;
  });
  return Number(body);
}

/**
 * Opens a WebSocket, lets `script` talk on it, and ends it as planned.
 * @param {{random: import("../random.js").Random, platform?: {apps: App[]}}} actor only the ending "app half-closes" needs the apps
 * @param {import("./connection.js").Connection} connection
 * @param {Plan} plan
 * @param {(client: EchoClient) => Promise<void>} script
 * @returns {Promise<boolean>}
 */
export function holdWebSocket({ random, platform }, connection, plan, script) {
  return connection.visit(`WebSocket, ${plan.ending}`, plan, async (visit) => {
    const offer = plan.isCompressed ? { "Sec-WebSocket-Extensions": DEFLATE } : {};
    const call = connection.session.openWebSocket({ host: plan.host, target: targetOf(visit.id, plan), fields: offer });
    const { status, fields } = await connection.headOf(visit, call);
    expectStatus({ status, fields }, connection.isMultiplexed ? 200 : 101);
    if (status === 101 && fields.get("sec-websocket-accept") !== WEBSOCKET_ACCEPT)
      throw new Wrong("a wrong Sec-WebSocket-Accept");
    if (plan.isCompressed && !fields.get("sec-websocket-extensions")) throw new Wrong("compression was not agreed");
    const client = new EchoClient(await call.tunnel(), visit, random, connection.outcomes);
    await script(client);
    const app = platform?.apps.find(({ address }) => address === visit.app);
    await client.end(() => messagesHeardBy(app, visit.id));
  });
}
