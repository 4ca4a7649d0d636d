import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { Conversation } from "#lib/protocols/websocket/conversation";
import { clientFrame, OPCODE, serverFrame } from "../../../testkit/frames.js";
import { closeFrame, framesOf } from "../../transport/tunnel-rig.js";

const [CLIENT, BACKEND] = [0, 1];
const RUNS = { seed: 6455, numRuns: 400 };

/** Payloads look like the heads of control frames, and pongs like answers to the router. */
const frame = fc.record({
  opcode: fc.constantFrom(0, 1, 2, OPCODE.ping, OPCODE.pong),
  fin: fc.boolean(),
  size: fc.constantFrom(0, 1, 8, 8, 125, 126, 126, 65_536),
  byte: fc.constantFrom("\x88", "\x89", "\x8a"),
});
const side = fc.constantFrom(CLIENT, BACKEND);
const steps = fc.array(
  fc.oneof(
    { weight: 2, arbitrary: fc.tuple(fc.constant("send"), side, frame) },
    { weight: 5, arbitrary: fc.tuple(fc.constant("read"), side, fc.constantFrom(1, 2, 3, 13, 200, 50_000)) },
    { weight: 2, arbitrary: fc.constantFrom(["ping"], ["answer"]) },
  ),
  { minLength: 10, maxLength: 60, size: "max" },
);

/** Two peers, with a conversation between them. What they send and get is Latin-1 text. */
class Peers {
  sent = ["", ""];
  unread = ["", ""];
  got = ["", ""];
  /** The router's own frames, each with the place at which its side got it. */
  injected = [[], []];
  /** The places at which a frame of each side ends. */
  boundaries = [new Set([0]), new Set([0])];
  answered = 0;
  conversation = new Conversation(true, {
    relay: (from, bytes, start, end) => (this.got[1 - from] += bytes.toString("latin1", start, end)),
    inject: (to, bytes) =>
      this.injected[to].push({ at: this.got[to].length, ...framesOf(bytes.toString("latin1"))[0] }),
  });

  play(all) {
    for (const [action, ...rest] of all) this[action](...rest);
  }

  send(from, { opcode, fin, size, byte }) {
    const isControl = opcode >= OPCODE.close;
    const payload = byte.repeat(isControl ? Math.min(size, 125) : size);
    const wire = [clientFrame, serverFrame][from](payload, { opcode, fin: fin || isControl });
    this.unread[from] += wire;
    this.boundaries[from].add((this.sent[from] += wire).length);
  }

  read(from, length = Infinity) {
    const bytes = Buffer.from(`<${this.unread[from].slice(0, length)}>`, "latin1");
    this.unread[from] = this.unread[from].slice(length);
    this.conversation.pass(from, bytes, 1, bytes.length - 1);
  }

  ping() {
    this.conversation.ping();
  }

  answer() {
    const ping = this.injected[CLIENT].filter(({ opcode }) => opcode === OPCODE.ping)[this.answered];
    if (!ping) return;
    this.answered++;
    this.unread[CLIENT] += clientFrame(ping.payload, { opcode: OPCODE.pong });
  }

  assertInjectedBetweenFrames() {
    for (const to of [CLIENT, BACKEND]) {
      for (const { at, masked } of this.injected[to]) {
        assert.ok(this.boundaries[1 - to].has(at), "it is inside a frame");
        assert.equal(masked, to === BACKEND);
      }
    }
  }
}

t.test("pings go between frames, and their answers no further, wherever bytes are cut", async (t) => {
  let answers = 0;
  const property = fc.property(steps, (all) => {
    const peers = new Peers();
    peers.play([...all, ["read", CLIENT], ["read", BACKEND]]);
    peers.assertInjectedBetweenFrames();
    assert.ok(peers.got[BACKEND] === peers.sent[CLIENT] && peers.got[CLIENT] === peers.sent[BACKEND]);
    answers += peers.answered;
  });
  fc.assert(property, RUNS);
  t.ok(answers > RUNS.numRuns);
});

t.test("a close ends each stream at a frame, and the backend first gets all that the client sent", async (t) => {
  const property = fc.property(steps, steps, fc.boolean(), (before, after, isClientLate) => {
    const peers = new Peers();
    const { conversation, got, sent, injected } = peers;
    peers.play(before);
    conversation.close(CLIENT, 1012);
    if (isClientLate) conversation.close(BACKEND, 1012);
    peers.play(after);
    for (const from of [BACKEND, CLIENT]) {
      assert.ok(!conversation.isOver);
      peers.unread[from] += [clientFrame, serverFrame][from](closeFrame(1000), { opcode: OPCODE.close });
      peers.read(from);
    }
    assert.ok(conversation.isOver);
    peers.assertInjectedBetweenFrames();
    for (const to of [CLIENT, BACKEND]) {
      const { at, opcode, payload } = injected[to].at(-1);
      assert.deepEqual([at, opcode, payload], [got[to].length, OPCODE.close, closeFrame(1012)]);
      assert.equal(injected[to].filter((own) => own.opcode === OPCODE.close).length, 1);
      assert.ok(sent[1 - to].startsWith(got[to]));
    }
    assert.ok(isClientLate || got[BACKEND] === sent[CLIENT]);
  });
  t.doesNotThrow(() => fc.assert(property, RUNS));
});
