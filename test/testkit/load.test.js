import { once } from "node:events";
import { createServer } from "node:http";
import t from "tap";
import { listen, startApp } from "../../testkit/backends.js";
import { FrameReader, FrameWriter, OPCODE } from "../../testkit/frames.js";
import { CheckingApp } from "../../testkit/load/app.js";
import { startChatter } from "../../testkit/load/chatter.js";
import { MessageCheck, MessageWriter } from "../../testkit/load/messages.js";
import { Outcomes } from "../../testkit/load/outcomes.js";
import { eventually } from "../../testkit/waiting.js";
import { connect } from "../../testkit/wire.js";

function framesOf(stream, isCompressed) {
  const [frames, writer] = [new FrameWriter("client"), new MessageWriter(stream, isCompressed)];
  return [[12], [300, 3], [70_000]].map(([length, fragments]) => {
    writer.addTo(frames, length, fragments);
    return frames.take();
  });
}

function countOf(pieces, isCompressed) {
  const check = new MessageCheck(1, isCompressed);
  const reader = new FrameReader("app", (...frame) => check.addFrame(...frame));
  for (const piece of pieces) reader.add(Buffer.from(piece));
  return check.count;
}

function chatWith({ port }, outcomes, plan) {
  const router = { connect: (options) => connect({ port, ...options }) };
  return startChatter(router, { isTls: false, outcomes }, { host: "app.test", everyMs: 1, ...plan });
}

t.test("messages pass however they are split, and not if one is lost, repeated or another's", async (t) => {
  const [first, second, third] = framesOf(1);
  t.equal(countOf([...[...first, ...second].map((byte) => [byte]), third]), 3);
  t.throws(() => countOf([first, third]), /lost or overtaken/);
  t.throws(() => countOf([first, first]), /repeated/);
  t.throws(() => countOf(framesOf(2)), /another WebSocket's/);
  t.equal(countOf(framesOf(1, true), true), 3);
  t.throws(() => countOf(framesOf(1), true), /opcode 2/, "nor if it is not compressed as agreed");
});

t.test("a message shows a change to any byte, and a cut at any", async (t) => {
  const frames = new FrameWriter("app");
  new MessageWriter(1).addTo(frames, 30);
  const message = frames.take().subarray(-30);
  const check = (bytes) => new MessageCheck(1).addFrame(OPCODE.binary, true, bytes, 0, bytes.length);
  t.doesNotThrow(() => check(message));
  const flipped = Array.from(message, (byte, at) => Buffer.from(message).fill(byte ^ 1, at, at + 1));
  const cut = Array.from(message, (_, at) => message.subarray(0, at));
  for (const changed of [...flipped, ...cut]) t.throws(() => check(changed), /damaged/);
});

t.test("a client talks with its own app and with `ws`, compressed or not", async (t) => {
  const app = new CheckingApp("app", (_id, problem) => t.fail(problem));
  const outcomes = new Outcomes();
  for (const server of [await listen(t, app.serve(createServer()), {}), await startApp(t)]) {
    for (const plan of [{ isCompressed: true }, { pause: 2 }]) {
      const { client, ended } = await chatWith(server, outcomes, plan);
      await eventually(() => client.echoes.count > 3 || outcomes.failures.length > 0, "echoes");
      client.finish();
      t.equal(await ended, true);
    }
  }
  await eventually(() => app.counts.open === 0, "the app's WebSockets to close");
  t.strictSame([outcomes.failures, app.closes], [[], {}]);
});

t.test("a client tells a cut from an early close, a lost message and an unasked pong", async (t) => {
  const app = await startApp(t);
  const outcomes = new Outcomes();
  const mishaps = [
    (socket) => socket.terminate(),
    (socket) => socket.close(1000),
    (socket, client) => (socket.removeAllListeners("message"), client.finish()),
    (socket) => socket.pong(),
  ];
  for (const mishap of mishaps) {
    const accepted = once(app.webSockets, "connection");
    const { client, ended } = await chatWith(app, outcomes, { everyMs: 2 ** 29 });
    mishap((await accepted)[0], client);
    t.equal(await ended, false);
  }
  t.strictSame(
    outcomes.failures.map(({ closeCode, isCut, problem }) => [closeCode, isCut || problem]),
    [
      [1006, true],
      [1000, "closed with 1000"],
      [1006, "the last messages were lost"],
      [1006, "a message had the opcode 10"],
    ],
  );
});
