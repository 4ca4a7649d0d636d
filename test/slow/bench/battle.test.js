import { createServer } from "node:http";
import t from "tap";
import { WebSocket, WebSocketServer } from "ws";
import { runThor } from "../../../bench/scenarios/battle.js";
import { withFaultyProxy } from "./outside-tools.js";
import { runTiny } from "../../bench/tiny-run.js";

t.test("battle carries every connection, plain and over TLS", async (t) => {
  const { errors, data } = await runTiny(t, "battle");
  t.same(errors, []);
  t.same(
    data.runs.map(({ id, tls }) => `${id} ${tls}`),
    ["native false", "direct false", "native true"],
  );
  for (const run of data.runs) {
    t.match(run, { completed: 100, failed: 0, served: { connections: 100, messages: 100 } });
    t.ok(run.handshakeMs > 0 && run.latencyMs >= 0 && run.seconds > 0);
    t.equal(run.cost > 0 && run.peakMB > 0, run.id === "native");
  }
});

t.test("what thor overlooks is counted", async (t) => {
  const server = createServer();
  const hosts = [];
  const verifyClient = ({ req }) => hosts.push(req.headers.host.split(":")[0]) > 1;
  await withFaultyProxy("echo", server, async (stage) => {
    const forward = (client, message) => {
      const backend = new WebSocket(`ws://${stage.proxy.site.backends[0]}`);
      backend.on("open", () => backend.send(message));
      backend.on("message", (echo) => client.send(echo, () => backend.close()));
    };
    const answers = [
      forward,
      (client, message) => client.send(message),
      (client, message) => client.send(message.reverse()),
      (client) => client.close(),
    ];
    new WebSocketServer({ server, verifyClient }).on("connection", (client) => {
      client.on("message", (message) => answers.shift()?.(client, message));
    });

    const result = await runThor(stage, { connections: 5 });
    t.match(result, { completed: 1, failed: 4 });
    t.equal(result.handshakeMs, undefined, "a run with an error gives no figures");
    t.same(result.errors.toSorted(), [
      "1 × Unexpected server response: 401",
      "1 × the echo differs from the message",
      "4 of 5 connections got no echo from the backend",
      "the backend saw 1 connections and 1 messages",
    ]);
    t.same(new Set(hosts), new Set(["app.bench.test"]));

    stage.timeoutMs = 300;
    t.match(await runThor(stage, { connections: 1 }), { failed: 1, errors: ["1 × thor heard nothing for 300 ms"] });
  });
});
