// Random conversations with nghttp2, through `node:http2`. What it sends is cut at random bytes.
import assert from "node:assert/strict";
import { once } from "node:events";
import http2 from "node:http2";
import { Duplex } from "node:stream";
import t from "tap";
import { cutUp, Engine, linesOf } from "../../../testkit/engine.js";
import { FLAG, FRAME, frameReader, PREFACE } from "../../../testkit/http2-frames.js";
import { KB, noise } from "../../../testkit/payloads.js";
import { Random } from "../../../testkit/random.js";
import { within } from "../../../testkit/waiting.js";

const CONNECTIONS = 10;
const ROUNDS = 4;
const STREAMS_AT_ONCE = 3;
const { PADDING_STRATEGY_NONE, PADDING_STRATEGY_ALIGNED, PADDING_STRATEGY_MAX } = http2.constants;

const NAMES = ["accept", "accept-encoding", "cache-control", "link", "set-cookie", "vary", "via", "a", "x".repeat(130)];
/** On both sides of where a length needs another byte, and of what the tables hold. */
const LENGTHS = [0, 1, 2, 8, 8, 20, 20, 20, 126, 127, 128, 254, 255, 256, 2015, 2016, 4100];
const BYTES = noise(300 * KB);
/** nghttp2 uses Huffman's code where that is shorter, which it is for the first two. */
const TEXTS = [
  Buffer.from(BYTES.slice(0, 30 * KB), "latin1").toString("base64"),
  [...BYTES.slice(0, 3 * KB)].join("eeeeeeeeeeeeee"),
  BYTES.slice(0, 40 * KB),
].map((text) => text.replaceAll(/[^!-~\x80-\xff]/g, "e"));

function textOf(random, length) {
  const text = random.pick(TEXTS);
  const start = random.below(text.length - length);
  return text.slice(start, start + length);
}

/** Draws the messages of one connection. */
class Script {
  #earlier = [["accept-encoding", "gzip, deflate"]];

  constructor(random) {
    this.random = random;
    this.window = random.pick([1, 100, 5000, 65_535, 1024 * KB]);
    this.options = {
      paddingStrategy: random.pick([PADDING_STRATEGY_NONE, PADDING_STRATEGY_ALIGNED, PADDING_STRATEGY_MAX]),
      maxDeflateDynamicTableSize: random.pick([0, 100, 1000, 4096, 4096]),
      maxSendHeaderBlockLength: 200 * KB,
      settings: { initialWindowSize: this.window },
    };
  }

  newSettings() {
    return { headerTableSize: this.random.pick([0, 64, 700, 4096, 4096, 4096, 65_536, 65_536]) };
  }

  #field() {
    const { random } = this;
    if (random.chance(0.4)) return random.pick(this.#earlier.slice(-30));
    const name = random.oneIn(2) ? random.pick(NAMES) : `x-${random.below(1000)}`;
    this.#earlier.push([name, textOf(random, random.pick(LENGTHS))]);
    return this.#earlier.at(-1);
  }

  /** Repeats of a name are together, since that is how Node sends them. */
  #fields(least) {
    const { random } = this;
    const fields = Array.from({ length: random.between(least, 10) }, () => this.#field());
    if (random.oneIn(8)) fields.push(["x-long", textOf(random, random.between(16 * KB, 35 * KB))]);
    return fields.sort(([one], [other]) => one.localeCompare(other));
  }

  #message(longest) {
    const { random } = this;
    const length = Math.min(longest, random.pick([0, 0, 1, 90, 100, 16 * KB, 16 * KB + 1, 70 * KB, 300 * KB]));
    const trailers = random.oneIn(3) ? this.#fields(1) : [];
    return { fields: this.#fields(0), body: BYTES.slice(BYTES.length - length), trailers };
  }

  exchange() {
    const { random } = this;
    return {
      line: { method: random.pick(["POST", "PUT"]), path: `/${random.below(1e9)}` },
      status: random.pick([200, 200, 201, 404, 500, 599]),
      ours: this.#message(this.window * 15),
      theirs: this.#message(Infinity),
    };
  }
}

/** Joins a new engine to a socket for Node, and adds to `seen` the kinds of frames that pass. */
function join(kind, random, seen, onStream) {
  const watch = (sender, skipped) => {
    const read = frameReader((type, flags) => {
      seen.add(`${sender} ${type}`);
      if (type <= FRAME.headers && flags & FLAG.padded) seen.add(`${sender} padded ${type}`);
    });
    return (bytes) => {
      read(bytes.subarray(skipped));
      skipped = 0;
      return bytes;
    };
  };
  const ours = watch("ours", kind === "client" ? PREFACE.length : 0);
  const theirs = watch("theirs", kind === "client" ? 0 : PREFACE.length);
  const flush = () => socket.destroyed || socket.push(ours(Buffer.concat(engine.flush())));
  const engine = new Engine(kind, { onFlushDue: () => setImmediate(flush), onStream });
  const socket = new Duplex({
    read() {},
    writev(chunks, done) {
      engine.read(...cutUp(theirs(Buffer.concat(chunks.map(({ chunk }) => chunk))), random));
      setImmediate(done);
    },
  });
  return { engine, socket };
}

function toHeaders(pairs) {
  const headers = { [http2.sensitiveHeaders]: ["via"] };
  for (const [name, value] of pairs) (headers[name] ??= []).push(value);
  return headers;
}

const toPairs = (raw) => raw.flatMap((name, at) => (at % 2 === 0 && name[0] !== ":" ? [[name, raw[at + 1]]] : []));

function sendOurs(recorder, { body, trailers }, random) {
  for (const piece of cutUp(Buffer.from(body, "latin1"), random)) recorder.write(piece);
  recorder.stream.end(linesOf(trailers));
}

function sendTheirs(stream, { body, trailers }) {
  stream.on("wantTrailers", () => stream.sendTrailers(toHeaders(trailers))).end(body, "latin1");
}

async function readTheirs(recorder) {
  await recorder.ended;
  assert.equal(recorder.resetCode, null);
  const [fields, trailers = []] = recorder.sections.map((section) =>
    section.fields.filter(([name]) => name !== "host"),
  );
  return { fields, body: recorder.body, trailers };
}

/** Resolves with the body and the trailers. */
async function readOurs(stream) {
  const message = { body: "", trailers: [] };
  stream.on("trailers", (_headers, _flags, raw) => (message.trailers = toPairs(raw)));
  stream.on("data", (piece) => (message.body += piece.toString("latin1")));
  await once(stream, "end");
  return message;
}

/** Each connects, and returns Node's session and a function that carries out and checks one exchange. */
const ROLES = {
  async server({ random, options }, seen) {
    const awaited = new Map();
    const { engine, socket } = join("server", random.fork("cuts"), seen, (one) => awaited.get(one.stream.id)(one));
    const peer = http2.connect("http://a.test", { ...options, createConnection: () => socket });
    await once(peer, "localSettings");
    async function check({ line, status, ours, theirs }) {
      const pseudo = { ":method": line.method, ":path": line.path };
      const waitForTrailers = theirs.trailers.length > 0;
      const stream = peer.request({ ...pseudo, ...toHeaders(theirs.fields) }, { waitForTrailers });
      const reading = Promise.all([once(stream, "response"), readOurs(stream)]);
      sendTheirs(stream, theirs);
      const recorder = await new Promise((resolve) => awaited.set(stream.id, resolve));
      engine.session.sendHead(stream.id, status, "", linesOf(ours.fields), -1);
      sendOurs(recorder, ours, random.fork(line.path));
      const [[[headers, , raw], rest], request] = await Promise.all([reading, readTheirs(recorder)]);
      const { method, path } = recorder.sections[0];
      assert.deepEqual([{ method, path }, request], [line, theirs]);
      assert.deepEqual([headers[":status"], { fields: toPairs(raw), ...rest }], [status, ours]);
    }
    return { engine, peer, check };
  },

  async client({ random, options }, seen) {
    const awaited = new Map();
    const { engine, socket } = join("client", random.fork("cuts"), seen);
    const server = http2.createServer(options);
    const opened = once(server, "session");
    server.on("stream", (stream, headers, _flags, raw) =>
      awaited.get(stream.id)([stream, headers, raw, readOurs(stream)]),
    );
    server.emit("connection", socket);
    const [peer] = await opened;
    await once(peer, "localSettings");
    async function check({ line, status, ours, theirs }) {
      const recorder = engine.request({ ...line, scheme: "http", authority: "a.test" }, ours.fields);
      sendOurs(recorder, ours, random.fork(line.path));
      const [stream, headers, raw, reading] = await new Promise((resolve) => awaited.set(recorder.stream.id, resolve));
      const waitForTrailers = theirs.trailers.length > 0;
      stream.respond({ ":status": status, ...toHeaders(theirs.fields) }, { waitForTrailers, sendDate: false });
      sendTheirs(stream, theirs);
      const [rest, response] = await Promise.all([reading, readTheirs(recorder)]);
      const { ":method": method, ":path": path } = headers;
      assert.deepEqual(
        [
          { method, path },
          { fields: toPairs(raw), ...rest },
        ],
        [line, ours],
      );
      assert.deepEqual([recorder.sections[0].status, response], [`${status}`, theirs]);
    }
    return { engine, peer, check };
  },
};

async function converse(role, seed, seen) {
  const script = new Script(new Random(`${role} ${seed}`));
  const { engine, peer, check } = await ROLES[role](script, seen);
  for (let round = 0; round < ROUNDS; round++) {
    const exchanges = Array.from({ length: STREAMS_AT_ONCE }, () => check(script.exchange()));
    peer.settings(script.newSettings());
    await Promise.all(exchanges);
  }
  assert.equal(engine.session.streams.size, 0);
  peer.destroy();
}

for (const role of Object.keys(ROLES)) {
  t.test(`as a ${role}, the engine agrees with nghttp2`, async (t) => {
    const seen = new Set();
    for (let seed = 0; seed < CONNECTIONS; seed++) {
      await t.resolves(within(converse(role, seed, seen), "a conversation"), `seed ${seed}`);
    }
    const bothWays = [FRAME.continuation, FRAME.windowUpdate].flatMap((type) => [`ours ${type}`, `theirs ${type}`]);
    const wanted = [...bothWays, `theirs padded ${FRAME.data}`, `theirs padded ${FRAME.headers}`];
    t.strictSame(
      wanted.filter((kind) => !seen.has(kind)),
      [],
      "the seeds reach the rarer frames",
    );
  });
}
