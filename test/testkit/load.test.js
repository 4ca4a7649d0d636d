import { once } from "node:events";
import t from "tap";
import { WebSocketServer } from "ws";
import { openWebSocket } from "../../testkit/load/dial.js";
import { FrameReader, FrameWriter } from "../../testkit/load/frames.js";
import { MessageCheck, MessageWriter } from "../../testkit/load/messages.js";
import { Counters } from "../../testkit/load/peer.js";

function framesOf(stream) {
  const [frames, writer] = [new FrameWriter("client"), new MessageWriter(stream)];
  return [[12], [300, 3], [70_000]].map(([length, fragments]) => {
    writer.addTo(frames, length, fragments);
    return frames.take();
  });
}

function countOf(pieces) {
  const check = new MessageCheck(1);
  const reader = new FrameReader("app", (...frame) => check.addFrame(...frame));
  for (const piece of pieces) reader.add(Buffer.from(piece));
  return check.count;
}

t.test("messages pass however they are split, and not if one is lost, repeated or another's", async (t) => {
  const [first, second, third] = framesOf(1);
  t.equal(countOf([...[...first, ...second].map((byte) => [byte]), third]), 3);
  t.throws(() => countOf([first, third]), /lost or overtaken/);
  t.throws(() => countOf([first, first]), /repeated/);
  t.throws(() => countOf(framesOf(2)), /another WebSocket's/);
});

t.test("a message shows a change to any byte, and a cut at any", async (t) => {
  const message = new MessageWriter(1).write(Buffer.alloc(30), 30, Buffer.from("extra"));
  const flipped = Array.from(message, (byte, at) => Buffer.from(message).fill(byte ^ 1, at, at + 1));
  const cut = Array.from(message, (_, at) => message.subarray(0, at));
  for (const changed of [...flipped, ...cut]) t.throws(() => new MessageCheck(1).add(changed), /damaged/);
});

t.test("a client counts a cut, an early close and a lost message", async (t) => {
  const mishaps = [
    (socket) => socket.terminate(),
    (socket) => socket.close(1000),
    (socket) => socket.send(Object.assign(new MessageWriter(1), { count: 1 }).write(Buffer.alloc(50), 50)),
  ];
  const app = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  t.teardown(() => app.close());
  await once(app, "listening");
  const counters = new Counters();
  for (const mishap of mishaps) {
    app.once("connection", (socket) => socket.once("message", () => mishap(socket)));
    const address = { host: "app.test", port: app.address().port };
    const peer = await openWebSocket(address, { id: 0, manner: "stuttering", everyMs: 5 }, counters);
    t.equal(await peer.ended, false);
  }
  t.strictSame([counters.closes, counters.faults], [{ 1000: 1, 1006: 2 }, { "a message was lost or overtaken": 1 }]);
});
