// A real worker whose links and clock are in memory, with one multiplexed client and its backends.
import assert from "node:assert/strict";
import { DEFAULT_PROXY_SETTINGS } from "#lib/config/settings";
import { Client } from "#lib/proxy/client";
import { clock } from "#lib/base/clock";
import { Worker } from "#lib/processes/worker/worker";
import { cut } from "./cutting.js";
import { Model } from "./http-model.js";
import { MemoryLink } from "./memory-link.js";
import { stepsOf } from "./script.js";

/** Small enough for a short script to reach. */
export const LIMITS = {
  ...DEFAULT_PROXY_SETTINGS.limits,
  requestHead: 2048,
  requestFields: 16,
  streams: 4,
  controlFrames: 20,
};
const SIZES = [0, 1, 10, 1000, 20_000, 70_000, 140_000];
const MOST_BULK = 600_000;
/** The time that an input may take is the judge's too, and a SPDY judge inflates every block again for each new one. */
const MOST_STEPS = 150;

/** @type {Stage} */
let current;
clock.update = () => {};
const worker = new Worker(
  {
    transport: "portable",
    proxy: { ...DEFAULT_PROXY_SETTINGS, limits: LIMITS, rest: 0 },
    tls: null,
    backendTls: { ca: null, identity: null },
    accessLog: { to: "off" },
  },
  { openAccessLog: () => null, master: { send() {}, logThrottled() {} } },
);
worker.reportException = (error) => current.faults.push(error);
worker.transport.connect = (_address, _port, handler) => current.dial(handler);
worker.table.apply({ op: "put", routes: ["a.test"], endpoint: { host: "192.0.2.1", port: 80 } });

const turn = () => new Promise(setImmediate);
export const bytesOf = (text) => Buffer.from(text, "latin1");
export const byteAt = (text, at) => text.charCodeAt(at) || 0;
/** Fields are `name=value`, with `|` between them. */
export const pairsOf = (text) => text.split("|").map((field) => /^([^=]*)=?(.*)$/s.exec(field).slice(1));

export class Stage {
  faults = [];
  backends = [];
  sent = "";
  lastId = -1;
  bulk = 0;
  link = new MemoryLink((text) => this.onOutput(text));

  /**
   * @param {import("../../../testkit/random.js").Random} random
   * @param {{ fromClient?(bytes: Buffer): void, fromRouter(bytes: Buffer): void }} judge
   * @param {new (...parts: unknown[]) => { drain(): void }} Connection
   * @param {string} [protocol]
   */
  constructor(random, judge, Connection, protocol) {
    current = Object.assign(this, { random, judge });
    const client = new Client("192.0.2.2", 1, "https", false, null, "auto");
    this.connection = new Connection(worker.clients, this.link, client, clock.now + 10_000, protocol);
  }

  /** @type {(input: Buffer, actions: Record<string, (stage: Stage, step: string) => void>) => Promise<void>} */
  async play(input, actions) {
    try {
      for (const [letter, step] of stepsOf(input, actions).slice(0, MOST_STEPS)) {
        actions[letter](this, step);
        if (letter === "T" || this.random.below(4) > 0) await turn();
        this.assertHeldBack();
      }
      await turn();
    } finally {
      await this.finish();
    }
  }

  assertHeldBack() {
    const { readableLength, readableHighWaterMark, destroyed } = this.connection.socket;
    const isFull = readableLength >= readableHighWaterMark && !destroyed;
    assert.ok(!isFull || this.link.isPaused, "the client is read on while the engine takes nothing");
  }

  onOutput(text) {
    try {
      this.judge.fromRouter(bytesOf(text));
    } catch (error) {
      this.faults.push(error);
    }
  }

  dial(handler) {
    const link = Object.assign(new MemoryLink(), { handler, isConnected: false, hasStrayed: false });
    this.backends.push(link);
    return link;
  }

  send(bytes, cutUp = cut) {
    const text = bytes.toString("latin1");
    this.sent += text;
    this.judge.fromClient?.(bytes);
    this.link.send(cutUp(text, this.random));
  }

  /** The step's first byte counts back from the newest stream. */
  idFor(step) {
    return Math.max(this.lastId - 2 * (byteAt(step, 0) % 4), 1);
  }

  filler(choice, most = Infinity) {
    const size = this.bulk < MOST_BULK ? Math.min(SIZES[choice % SIZES.length], most) : 1;
    this.bulk += size;
    return "a".repeat(size);
  }

  /** The step's first byte counts back from the newest link. Its dial succeeds when it is first picked. */
  backend(step) {
    const link = this.backends.at(-1 - (byteAt(step, 0) % this.backends.length));
    if (link?.isConnected === false) link.tell("onConnect");
    if (link) link.isConnected = true;
    return link;
  }

  /** A sound answer to the latest request on a link, which names the stream that it is for. */
  answer(step) {
    const link = this.backend(step);
    const request = link && requestsIn(link.written).at(-1);
    const id = request?.fields.find(([name]) => name === "x-stream")?.[1];
    if (id === undefined) return;
    const body = this.filler(byteAt(step, 1));
    const hasBody = request.start[0] !== "HEAD";
    const head = `HTTP/1.1 200 OK\r\nx-for-stream: ${id}\r\nContent-Length: ${body.length}\r\n`;
    link.send([hasBody && !link.hasStrayed ? `${head}x-has-body: yes\r\n\r\n${body}` : `${head}\r\n`]);
  }

  async finish() {
    this.link.fail();
    await turn();
    await turn();
    worker.upstreams.closeIdleSince(Infinity);
    if (this.faults.length > 0) throw this.faults[0];
    const { clients, deadlines, table } = worker;
    const open = this.backends.filter(({ isClosed }) => !isClosed).length;
    const left = [clients.open.size, clients.spdyConnections, deadlines.size, table.backendAt("192.0.2.1:80").waiting];
    assert.deepEqual([...left, open], [0, 0, 0, 0, 0]);
    for (const { written } of this.backends) assertOnlyRequests(written);
  }
}

const requestsIn = (wire) => new Model(wire, { head: Infinity, fields: Infinity }).requests();

/**
 * All that a backend is sent is valid requests, each with the head that the router made for it.
 * @param {string} wire
 */
function assertOnlyRequests(wire) {
  const model = new Model(wire, { head: Infinity, fields: Infinity });
  for (const { fields } of model.requests()) {
    const addresses = fields.filter(([name]) => name === "x-forwarded-for").map(([, value]) => value);
    assert.deepEqual(addresses, ["192.0.2.2"]);
  }
  assert.equal(model.at, wire.length, "a backend was sent what is no request");
}

/** @type {Record<string, (stage: Stage, step: string) => void>} */
export const STAGE_ACTIONS = {
  // The client: it sends any bytes, stops or starts reading, or ends.
  W: (stage, step) => stage.send(bytesOf(step)),
  P: (stage) => stage.link.toggleReading(),
  E: (stage) => stage.link.send([null]),

  // A backend: it accepts, answers, sends any bytes, stops or starts reading, ends, or fails.
  o: (stage, step) => stage.backend(step),
  a: (stage, step) => stage.answer(step),
  b(stage, step) {
    const link = stage.backend(step);
    if (link) Object.assign(link, { hasStrayed: true }).send(cut(step.slice(1), stage.random));
  },
  p: (stage, step) => stage.backend(step)?.toggleReading(),
  e: (stage, step) => stage.backend(step)?.send([null]),
  f: (stage, step) => stage.backends.at(-1 - (byteAt(step, 0) % stage.backends.length))?.fail(),

  // The router: it drains, or time passes.
  G: (stage) => stage.connection.drain(),
  T(_stage, step) {
    clock.now += byteAt(step, 0) ** 2 * 100;
    for (const deadlines of [worker.deadlines, worker.clients.open]) deadlines.tick();
  },
};
