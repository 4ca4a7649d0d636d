// An input is a script for a client and its backends, around a real worker whose links and clock are in memory.
import assert from "node:assert/strict";
import { DEFAULT_PROXY_SETTINGS } from "#lib/config/settings";
import { Client } from "#lib/exchange/client";
import { SpdyConnection } from "#lib/fronts/spdy-connection";
import { FrameReader } from "#lib/spdy/frame-reader";
import { Frame, ProtocolError } from "#lib/spdy/protocol";
import { clock } from "#lib/transport/clock";
import { Worker } from "#lib/worker/worker";
import { Compression, control, data, plainBlock, TYPE } from "../../../test/support/spdy-frames.js";
import { cut, diceOf } from "./cutting.js";
import { Model } from "./http-model.js";
import { MemoryLink } from "./memory-link.js";
import { SEPARATOR, stepsOf } from "./script.js";
import { SpdyJudge } from "./spdy-judge.js";

/** Small enough for a short script to reach. */
const LIMITS = {
  ...DEFAULT_PROXY_SETTINGS.limits,
  requestHead: 2048,
  requestFields: 16,
  streams: 4,
  controlFrames: 20,
};
const SIZES = [0, 1, 10, 1000, 20_000, 70_000, 140_000];
const MOST_BULK = 600_000;

/** @type {Session} */
let session;
clock.update = () => {};
const worker = new Worker(
  {
    transport: "portable",
    proxy: { ...DEFAULT_PROXY_SETTINGS, limits: LIMITS, rest: 0 },
    tls: null,
    backendTls: { ca: null, identity: null },
    accessLog: { to: "off" },
  },
  { openAccessLog: () => null, master: { send() {}, complain() {} } },
);
worker.reportException = (error) => session.faults.push(error);
worker.transport.connect = (_address, _port, handler) => session.dial(handler);
worker.table.apply({ op: "put", routes: ["a.test"], endpoint: { host: "192.0.2.1", port: 80 } });

const turn = () => new Promise(setImmediate);
const bytesOf = (text) => Buffer.from(text, "latin1");
const byteAt = (text, at) => text.charCodeAt(at) || 0;
/** Fields are `name=value`, with `|` between them. */
const pairsOf = (text) => text.split("|").map((field) => /^([^=]*)=?(.*)$/s.exec(field).slice(1));

class Session {
  faults = [];
  backends = [];
  sent = "";
  lastId = -1;
  bulk = 0;
  compression = new Compression();
  link = new MemoryLink((text) => this.onOutput(text));

  /**
   * @param {string} protocol
   * @param {import("../../dice.js").Dice} dice
   */
  constructor(protocol, dice) {
    this.dice = dice;
    this.judge = new SpdyJudge(protocol);
    const client = new Client("192.0.2.2", 1, "https", false, null, "auto");
    this.connection = new SpdyConnection(worker.door, this.link, client, clock.now + 10_000, protocol);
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

  send(bytes) {
    const text = bytes.toString("latin1");
    this.sent += text;
    this.judge.fromClient(bytes);
    this.link.send(cut(text, this.dice));
  }

  /** The step's first byte counts back from the newest stream. */
  idFor(step) {
    return Math.max(this.lastId - 2 * (byteAt(step, 0) % 4), 1);
  }

  open(flags, makeBlock) {
    const id = (this.lastId += 2);
    this.send(control(TYPE.open, flags, id, 0, "\0\0", this.compression.deflate(makeBlock(id))));
  }

  filler(choice) {
    const size = this.bulk < MOST_BULK ? SIZES[choice % SIZES.length] : 1;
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
    const { door, deadlines, table } = worker;
    const open = this.backends.filter(({ isClosed }) => !isClosed).length;
    const left = [door.connections.size, door.spdyConnections, deadlines.size, table.backendAt("192.0.2.1:80").waiting];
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

/**
 * @param {string[]} pieces
 * @returns {unknown[]} what a reader alone finds in them, with each DATA frame's pieces joined
 */
function readFrames(pieces) {
  const events = [];
  const onFrame = (type, ...rest) => events.push([type, ...rest, ...(type === Frame.Data ? ["", false] : [])]);
  const onData = (_id, bytes, isLast) => events.at(-1).splice(3, 2, events.at(-1)[3] + bytes.latin1Slice(), isLast);
  const note = (...event) => events.push(event);
  const listeners = { onFrame, onData, onHeaderBlock: note, onInitialWindow: note, onControl: note };
  const reader = new FrameReader(listeners, LIMITS.requestHead);
  try {
    for (const piece of pieces) reader.read(bytesOf(piece));
  } catch (error) {
    if (!(error instanceof ProtocolError)) throw error;
    note(error.message);
  }
  return events;
}

/** @type {Record<string, (step: string) => void>} */
const ACTIONS = {
  // The client: a stream from fields or from a block's bytes, trailers, DATA, any control frame, and any bytes.
  S: (step) => session.open(byteAt(step, 0), (id) => plainBlock([["x-stream", id], ...pairsOf(step.slice(1))])),
  s: (step) => session.open(byteAt(step, 0), () => bytesOf(step.slice(1))),
  H(step) {
    const block = session.compression.deflate(plainBlock(pairsOf(step.slice(2))));
    session.send(control(TYPE.headers, byteAt(step, 1), session.idFor(step), block));
  },
  D: (step) => session.send(data(session.idFor(step), byteAt(step, 1), step.slice(2))),
  d: (step) => session.send(data(session.idFor(step), byteAt(step, 1) & 1, session.filler(byteAt(step, 2)))),
  C: (step) => session.send(control(byteAt(step, 0), byteAt(step, 1), step.slice(2))),
  W: (step) => session.send(bytesOf(step)),
  P: () => session.link.toggleReading(),
  E: () => session.link.send([null]),

  // A backend: it accepts, answers, sends any bytes, stops or starts reading, ends, or fails.
  o: (step) => session.backend(step),
  a: (step) => session.answer(step),
  b(step) {
    const link = session.backend(step);
    if (link) Object.assign(link, { hasStrayed: true }).send(cut(step.slice(1), session.dice));
  },
  p: (step) => session.backend(step)?.toggleReading(),
  e: (step) => session.backend(step)?.send([null]),
  f: (step) => session.backends.at(-1 - (byteAt(step, 0) % session.backends.length))?.fail(),

  // The router: it drains, or time passes.
  G: () => session.connection.drain(),
  T(step) {
    clock.now += byteAt(step, 0) ** 2 * 100;
    for (const deadlines of [worker.deadlines, worker.door.connections]) deadlines.tick();
  },
};

/** @param {Buffer} input */
async function run(input) {
  const dice = diceOf(input);
  session = new Session(dice.pick(["SPDY/3.1", "SPDY/3"]), dice);
  try {
    for (const [letter, step] of stepsOf(input, ACTIONS)) {
      ACTIONS[letter](step);
      if (letter === "T" || dice.below(4) > 0) await turn();
    }
    await turn();
  } finally {
    await session.finish();
  }
  if (dice.below(4) === 0) assert.deepEqual(readFrames(cut(session.sent, dice)), readFrames([session.sent]));
}

const head = (method) => `:method=${method}|:path=/|:version=HTTP/1.1|:host=a.test|:scheme=https`;
const [GET, POST] = [`S\x01${head("GET")}`, `S\0${head("POST")}`];
const settingWindow = (size) => `C\x04\0\0\0\0\x01\0\0\0\x07${size}`;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nA: 1\r\nA: 2\r\n\r\n1\r\na\r\n0\r\nB: 1\r\n\r\n";
const firstFrame = control(TYPE.open, 1, 1, 0, "\0\0", new Compression().deflate(plainBlock(pairsOf(head("GET")))));

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [
    [`${GET}|cookie=a\0b`, "a\0\x02", GET, `b\0${CHUNKED}`, "C\x06\0\0\0\0\x01", "G"],
    [`${POST}|content-length=2`, "o", "D\0\0a", "D\0\x01b", "a\0\x01", POST, "D\0\0a", "H\0\x01x=y", "a"],
    [GET, "a\0\x06", "C\x09\0\0\0\0\x01\0\x01\0\0", "C\x09\0\0\0\0\0\0\x10\0\0", "T\x08", "T\xff"],
    [POST, "o", "p", "d\0\0\x05", "d\0\0\x05", "p", "d\0\0\x06", "p", "d\0\0\x06", "d\0\0\x06", "d\0\x01\x06"],
    [settingWindow("\0\0\0\x01"), GET, "a\0\x03", "P", settingWindow("\x7f\xff\xff\xff"), GET, "a\0\x06", "P"],
    [POST, POST, POST, POST, POST, "C\x03\0\0\0\0\x03\0\0\0\x05", "f", "e", "C\x07\0\0\0\0\0\0\0\0\0", "E"],
    [`s\x01${plainBlock(pairsOf(head("HEAD"))).latin1Slice()}`, "b\0HTTP/1.1 103 \r\n\r\nHTTP/1.0 200 \r\n\r\n", "e"],
    [`W${firstFrame.latin1Slice(0, 20)}`, "T\x01", `W${firstFrame.latin1Slice(20)}`, "o"],
    [POST, "C\x09\0\0\0\0\x01\x7f\xff\xff\xff", "C\x09\0\0\0\0\0\x7f\xff\xff\xff"],
    [POST, ...Array(LIMITS.controlFrames + LIMITS.streams).fill("C\x06\0\0\0\0\x01")],
    [POST, "a\0\x06", "C\x09\0\0\0\0\x01\0\0\0\x09", "T\x08", "C\x09\0\0\0\0\0\0\x10\0\0", "P", "T\x08", "P"],
    [GET, "a\0\x06", "C\x09\0\0\0\0\x01\0\x10\0\0", "C\x09\0\0\0\0\0\0\x10\0\0", GET, "a\0\x05"],
    [`${GET}|x=${"a".repeat(LIMITS.requestHead)}`],
    [GET, "a\0\x06", "Ct\0", "C\x09\0\0\0\0\x01\0\x01\0\0", "C\x09\0\0\0\0\0\0\x01\0\0"],
  ].map((steps) => steps.join(SEPARATOR)),
  words: [
    ...Object.keys(ACTIONS).map((letter) => SEPARATOR + letter),
    ...[
      "|",
      "=",
      "\0",
      "\r\n",
      "\0\0\0\0",
      "\0\0\0\x01",
      "\x7f\xff\xff\xff",
      "\xff\xff\xff\xff",
      "\0\0\xff\xff",
      "HEAD",
    ],
    ...["|content-length=1", "|expect=100-continue", "|te=trailers", "|host=b", "|transfer-encoding=chunked", "|:x=y"],
    ...["\x80\x03\0\x01\0\0\x20\0\0\0\0\x09", "\x80\x03\0\x08\0\0\0\x20", "Content-Length: 3\r\n", "101", "204", "304"],
    `${SEPARATOR}C\x06\0\0\0\0\x01`.repeat(12),
  ],
  separator: SEPARATOR,
  longest: 4000,
};
