import { once } from "node:events";
import t from "tap";
import { WebSocketServer } from "ws";
import { MeasuredProgram } from "../../../bench/harness/program.js";
import { fromNpm } from "../../../bench/harness/tools.js";
import { ClientPool } from "../../../bench/messaging/client-pool.js";
import { Inbox, stamp } from "../../../bench/messaging/stamps.js";

function verdicts(arrivals) {
  const seen = [];
  const note = (verdict) => seen.push(verdict);
  const inbox = new Inbox({ deliver: () => note("ok"), spoil: note, fail: note }, { stream: 7, next: 0, length: 60 });
  for (const [text, instance = "amber"] of arrivals) inbox.accept(text, instance);
  return seen;
}

t.test("an inbox checks content and order", async (t) => {
  const [first, second] = [0, 1].map((number) => stamp(7, number, 123_456, 60));
  t.strictSame(verdicts([[first], [second], [second]]), ["ok", "ok", "repeated"]);
  t.strictSame(verdicts([[second], [first]]), ["ok", "out of order"]);
  t.strictSame(verdicts([[second, "teal"], [first], [second]]), ["ok", "ok", "repeated"], "instances may overtake");
  const changed = [...first].map((sign, at) => first.slice(0, at) + (sign === "1" ? "2" : "1") + first.slice(at + 1));
  const wrong = [...changed, first.slice(0, -1), stamp(8, 0, 123_456, 60), undefined];
  t.strictSame(new Set(verdicts(wrong.map((text) => [text]))), new Set(["wrong content"]));
});

t.test("a pool counts what an app drops, repeats and changes", async (t) => {
  const app = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  t.teardown(() => app.close());
  await once(app, "listening");
  app.on("connection", (socket) => {
    const send = (text) => socket.send(JSON.stringify({ type: "message", name: "bench", text, instance: "mock" }));
    socket.send('{"type":"welcome"}');
    socket.on("message", (data) => {
      const { text } = JSON.parse(data);
      (({ 1: [text, text], 2: [`${text}!`], 3: [] })[parseInt(text)] ?? [text]).forEach(send);
    });
  });

  await fromNpm();
  const where = { addresses: [`127.0.0.1:${app.address().port}`], host: "localhost" };
  const plan = { ...where, kind: "websocket", topics: 2, length: 100, processes: 2, timeoutMs: 2500 };
  const pool = new ClientPool(plan, (name, command) => new MeasuredProgram(name, command));
  t.teardown(() => pool.stop());
  await pool.growTo(2);
  const { delivered, errors } = await pool.run({ order: "broadcast", rate: 160, seconds: 1 / 16 });
  t.strictSame({ delivered, errors }, { delivered: 6, errors: { repeated: 2, "wrong content": 2, lost: 2 } });
});
