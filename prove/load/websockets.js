import { setTimeout as delay } from "node:timers/promises";
import { OPCODE } from "../../testkit/frames.js";
import { formatHead } from "../../testkit/messages.js";
import { connect } from "../../testkit/wire.js";
import { expectStatus, targetOf } from "./connection.js";
import { Wrong } from "./content.js";
import { FrameReader, FrameWriter } from "../../testkit/load/frames.js";
import { cut } from "./outcomes.js";
import { HEADER_LENGTH, LONGEST_MESSAGE, MessageCheck, MessageWriter } from "../../testkit/load/messages.js";

const NORMAL_CLOSURE = Buffer.from([0x03, 0xe8]);
/** So many of the longest messages fill the kernel's buffers, and leave bytes waiting in the router. */
const FLOOD = 40;

/** A client's end of one WebSocket. The app echoes every message. */
export class EchoClient {
  #wire;
  #random;
  #frames = new FrameWriter("client");
  #sent;
  #echoes;
  #reader;
  #outcomes;
  #isClosing = false;
  #isClosed = false;

  /**
   * @param {import("../../testkit/wire.js").Wire} wire
   * @param {number} id
   * @param {import("../../testkit/random.js").Random} random
   * @param {import("./outcomes.js").Outcomes} outcomes
   */
  constructor(wire, id, random, outcomes) {
    this.#wire = wire;
    this.#random = random;
    this.#outcomes = outcomes;
    this.#sent = new MessageWriter(id);
    this.#echoes = new MessageCheck(id);
    this.#reader = new FrameReader("client", (...frame) => this.#onFrame(...frame));
  }

  /**
   * Sends messages, and checks their echoes. It pauses at any byte, so a tunnel at rest is mostly inside a frame.
   * @type {(count: number, pause: number) => Promise<void>}
   */
  async exchange(count, pause) {
    const bytes = this.#compose(count).take();
    const middle = this.#random.between(0, bytes.length);
    void this.#wire.write(bytes.subarray(0, middle));
    await delay(pause);
    void this.#wire.write(bytes.subarray(middle));
    await this.#readEchoes();
  }

  /** @param {number} pause for which the client reads nothing */
  async flood(pause) {
    for (let turn = 0; turn < FLOOD; turn++) this.#sent.addTo(this.#frames, LONGEST_MESSAGE);
    this.#wire.pause();
    this.#flush();
    await delay(pause);
    this.#wire.resume();
    await this.#readEchoes();
  }

  async close() {
    this.#compose(20).add(OPCODE.close, true, NORMAL_CLOSURE);
    this.#flush();
    this.#isClosing = true;
    await this.#readToFin();
    if (!this.#isClosed) throw cut("the close frame got no answer");
    this.#wire.end();
  }

  async halfClose() {
    this.#wire.end(this.#compose(20).take());
    this.#isClosing = true;
    await this.#readToFin();
  }

  /** @returns {Promise<number>} how many messages the app must have had, the last of them after its FIN */
  async haveAppHalfClose() {
    this.#order("half-close");
    await this.#readToFin();
    this.#wire.end(this.#compose(20).take());
    return this.#sent.count;
  }

  async reset() {
    await this.#wire.write(this.#compose(20).take());
    this.#wire.reset();
  }

  async haveAppReset() {
    this.#order("reset");
    while (await this.#read());
  }

  /** @type {(count: number) => FrameWriter} */
  #compose(count) {
    const random = this.#random;
    const oddOne = random.between(0, count - 1);
    for (let index = 0; index < count; index++) {
      if (index !== oddOne) this.#sent.addTo(this.#frames, HEADER_LENGTH + ((index + oddOne) % 37));
      else {
        const longest = random.weigh([
          [70, 300],
          [26, 20_000],
          [4, LONGEST_MESSAGE],
        ]);
        this.#sent.addTo(
          this.#frames,
          random.between(HEADER_LENGTH, longest),
          random.chance(0.5) ? random.between(2, 20) : 1,
        );
      }
    }
    return this.#frames;
  }

  /** @param {string} order follows some messages */
  #order(order) {
    this.#compose(20).add(OPCODE.text, true, Buffer.from(order));
    this.#flush();
  }

  #flush() {
    void this.#wire.write(this.#frames.take());
  }

  /** @returns {Promise<boolean>} false at the connection's end */
  async #read() {
    const piece = await this.#wire.readSome();
    if (!piece) return false;
    const before = this.#echoes.count;
    this.#reader.add(piece);
    this.#outcomes.messages += this.#echoes.count - before;
    return true;
  }

  async #readEchoes() {
    while (this.#echoes.count < this.#sent.count) {
      if (!(await this.#read())) throw cut(`${this.#wire.ending} after ${this.#echoes.count} of ${this.#sent.count}`);
    }
  }

  async #readToFin() {
    await this.#readEchoes();
    while (await this.#read());
    if (this.#wire.ending !== "fin") throw cut("a reset came in place of a FIN");
  }

  /** @type {import("../../testkit/load/frames.js").OnFrame} */
  #onFrame(opcode, isFinal, bytes, start, end) {
    if (opcode === OPCODE.ping) {
      if (this.#isClosing) return;
      this.#frames.add(OPCODE.pong, true, bytes, start, end);
      this.#flush();
    } else if (opcode === OPCODE.close) {
      const payload = bytes.subarray(start, end);
      if (!this.#isClosing || !payload.equals(NORMAL_CLOSURE))
        throw new Wrong(`closed with ${payload.toString("hex")}`);
      this.#isClosed = true;
    } else this.#echoes.addFrame(opcode, isFinal, bytes, start, end);
  }
}

/** @type {Record<string, (talk: EchoClient, askApp: () => Promise<number>) => Promise<void>>} */
const ENDINGS = {
  closed: (talk) => talk.close(),
  "client half-closes": (talk) => talk.halfClose(),
  "client resets": (talk) => talk.reset(),
  "app resets": (talk) => talk.haveAppReset(),
  async "app half-closes"(talk, askApp) {
    const sent = await talk.haveAppHalfClose();
    const heard = await askApp();
    if (heard !== sent) throw cut(`the app had ${heard} of ${sent} messages`);
  },
};

/**
 * Asks the app itself, with no router between.
 * @type {(app: import("./apps.js").App, id: number) => Promise<number>}
 */
async function messagesHeardBy({ address, ports }, id) {
  const wire = await connect({ host: address, port: ports.plain }).catch(() => Promise.reject(cut("the app is gone")));
  try {
    void wire.write(formatHead(`GET /heard${targetOf(id, {})} HTTP/1.1`, { Host: address }));
    return Number((await wire.readMessage("GET")).body);
  } finally {
    wire.close();
  }
}

/**
 * Opens a WebSocket, lets `script` talk on it, and ends it in one of the ways that there are.
 * @param {import("./load.js").Actor} actor
 * @param {import("./connection.js").Connection} connection
 * @param {(talk: EchoClient) => Promise<void>} script
 * @returns {Promise<boolean>}
 */
export function holdWebSocket({ platform, outcomes, random }, connection, script) {
  const ending = random.pick(["closed", ...Object.keys(ENDINGS)]);
  const plan = { host: random.chance(0.25) ? "tls.test" : "plain.test", willAsk: ending === "app half-closes" };
  return connection.visit(`WebSocket, ${ending}`, plan, async (visit) => {
    const call = connection.session.openWebSocket({ host: plan.host, target: targetOf(visit.id, plan) });
    expectStatus(await connection.headOf(visit, call), connection.isMultiplexed ? 200 : 101);
    const talk = new EchoClient(await call.tunnel(), visit.id, random, outcomes);
    await script(talk);
    const app = platform.apps.find(({ address }) => address === visit.app);
    await ENDINGS[ending](talk, () => messagesHeardBy(app, visit.id));
  });
}
