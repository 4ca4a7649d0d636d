import { once } from "node:events";
import t from "tap";
import { WebSocket, WebSocketServer } from "ws";
import { Testbed } from "../../../bench/harness/testbed.js";

/** Gives `use` a load generator that is aimed at an app which answers each message by `onMessage`. */
async function againstApp(t, onMessage, plan, use) {
  const app = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  t.teardown(() => app.close());
  await once(app, "listening");
  app.on("connection", (socket, request) => {
    socket.on("error", () => {}).on("message", (data) => onMessage(socket, data, request));
  });
  const site = { host: "localhost", addresses: [`127.0.0.1:${app.address().port}`], isProxied: false };
  const whole = { workload: "echo", path: "/", bytes: 10, connections: 1, ...plan };
  return Testbed.use((testbed) => use(testbed.startLoad({ site }, whole)), { backends: 0 });
}

t.test("a paced run takes connections in turn, from each source, at each length", async (t) => {
  const seen = new Set();
  const echo = (socket, data, request) => {
    seen.add(`${request.socket.remoteAddress} ${data.length}`);
    socket.send(data);
  };
  const [sources, lengths] = [
    ["127.0.0.2", "127.0.0.3"],
    [1, 125, 126, 4096, 65_535],
  ];
  await againstApp(t, echo, { connections: 2, sources }, async (load) => {
    for (const bytes of lengths) t.hasStrict(await load.run(`paced 200 0.01 ${bytes}`), { operations: 2, unsent: 0 });
  });
  t.strictSame(seen, new Set(lengths.flatMap((bytes) => sources.map((source) => `${source} ${bytes}`))));
});

t.test("a wrong last byte is an error, and has no latency", async (t) => {
  const spoil = (socket, data) => socket.send(data.fill(data.at(-1) ^ 1, data.length - 1));
  const burst = await againstApp(t, spoil, { bytes: 4096, connections: 3 }, (load) => load.run("paced 300 0.01"));
  t.hasStrict(burst, { operations: 0, errors: { "an echo differs from its message": 3 }, latency: { p50: null } });
});

t.test("a stall counts against everything that was due meanwhile", async (t) => {
  const burst = await againstApp(
    t,
    () => {},
    { timeoutMs: 400 },
    (load) => load.run("paced 1000 0.05"),
  );
  t.ok(burst.unsent >= 48, "the one connection was taken");
  t.equal(burst.errors["no reply in time"] + burst.unsent, 50);
  t.ok(burst.latency.p50 >= 250_000, "the unsent count with the time that they had waited");
});

t.test("a ping between bursts is answered, and a close is kept for the next to report", async (t) => {
  let held;
  const echo = (socket, data) => (held = socket).send(data);
  await againstApp(t, echo, { pingCheckMs: 10 }, async (load) => {
    await load.run("once");
    held.ping("anyone there?");
    t.equal(String((await once(held, "pong"))[0]), "anyone there?");
    t.equal((await load.run("once")).operations, 1);
    held.ping();
    held.close(1001);
    await once(held, "pong");
    t.strictSame((await load.run("once")).errors, { "an echo differs from its message": 1 });
  });
});

t.test("the backend echoes another client's frames", async (t) => {
  const converse = async (testbed) => {
    const socket = new WebSocket(`ws://${testbed.backends[0]}/`);
    await once(socket, "open");
    for (const length of [1, 126, 4099]) {
      const message = Buffer.alloc(length, "abcdefg");
      socket.send(message);
      t.ok(message.equals((await once(socket, "message"))[0]), `${length} B`);
    }
    socket.terminate();
  };
  await Testbed.use(converse, { flags: ["--direct"] });
});
