import t from "tap";
import { eachTransport, eventually, freeze, request, startApp, startDaemon, TRANSPORTS } from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import {
  ask,
  connect,
  host,
  newAddress,
  openWebSocket,
  untilLimited,
  untilServed,
  visit,
} from "../../testkit/limit-clients.js";
import { reloadWith } from "../../testkit/reloading.js";

const timeouts = { request_head: "5m" };

async function start(t, transport, settings) {
  const daemon = await startDaemon(t, { transport, settings: { timeouts, ...settings } });
  await daemon.addRoute(host, await startApp(t));
  return daemon;
}

t.jobs = 2;

eachTransport(t, async (t, transport) => {
  await t.test("a reload sets and lifts limits, and refusals show everywhere", async (t) => {
    const daemon = await start(t, transport, {});
    await openWebSocket(t, daemon);
    await reloadWith(daemon, { transport, timeouts, limits: { route_connections: 1, client_connections: 1 } });
    const address = newAddress();
    t.equal((await ask(await connect(t, daemon, address))).status, 503, "the older WebSocket counts");
    const [extra, silent] = [await connect(t, daemon, address), await connect(t, daemon, address)];
    t.equal((await ask(extra)).status, 429);
    t.strictSame(await Promise.all([extra.readToEnd(), silent.readToEnd()]), ["", ""], "both are closed");

    t.match((await daemon.run("explain", host)).stdout, /503[^]*limits\.route_connections/);
    t.match((await daemon.run("explain", host, "--from", address)).stdout, /429[^]*limits\.client_connections/);
    t.match(await daemon.waitForLog("refused a request at limits.client_connections"), { client: address });
    const metrics = parseMetrics((await request(daemon.statusPort, { host: "localhost", target: "/metrics" })).body);
    t.equal(metrics['events_total{event="connection_refused"}'], 2);
    t.match(Object.keys(metrics).join("\n"), /cause="route_connections"/);

    await reloadWith(daemon, { transport, timeouts });
    t.equal((await visit(daemon, address)).status, 200);
  });
});

t.test("what one worker holds or has spent counts in the other, until it dies", async (t) => {
  const limits = { client_connections: 1, route_rate: 1, route_burst: 1000 };
  const routes = [{ uri: "login.test", targets: (await startApp(t)).address, limits: { route_rate: "2/h" } }];
  const daemon = await start(t, "auto", { workers: 2, limits, routes });
  const [first, second] = (await daemon.status()).workers.map(({ pid }) => pid);
  const whileFrozen = async (pid, action) => {
    await freeze(pid);
    return action().finally(() => process.kill(pid, "SIGCONT"));
  };
  const logIn = async () => (await visit(daemon, newAddress(), { Host: "login.test" })).status;
  for (const frozen of [first, second]) t.equal(await whileFrozen(frozen, logIn), 200);
  const question = { scheme: "http", method: "GET", host: "login.test", target: "/", headers: [], from: newAddress() };
  const isSpent = async () => (await daemon.control.call("explain", { question })).verdict.cause === "route_rate";
  await eventually(isSpent, "an entry's rate to be spent by one request in each worker");

  const address = newAddress();
  await whileFrozen(second, () => openWebSocket(t, daemon, address));
  const isRefused = async () => (await whileFrozen(first, () => visit(daemon, address))).status === 429;
  await eventually(isRefused, "the second worker to hear of the first's WebSocket");

  const wires = [];
  for (const other of [second, first]) {
    const wire = await whileFrozen(other, async () => {
      const one = await connect(t, daemon, newAddress());
      await ask(one);
      return one;
    });
    wires.push(wire);
  }
  for (let i = 0; i < 700; i++) await ask(wires[0]);
  t.ok((await untilLimited(() => ask(wires[1]))).served < 500, "the second has only what the first left");

  process.kill(first, "SIGKILL");
  await eventually(async () => (await visit(daemon, address)).status !== 429, "its seats to be freed");
});

t.test("a WebSocket counts after an upgrade has moved it", { skip: TRANSPORTS[0].skip }, async (t) => {
  const daemon = await start(t, "native", { limits: { client_connections: 1, route_connections: 1 } });
  const address = newAddress();
  const socket = await openWebSocket(t, daemon, address);
  t.equal((await daemon.run("upgrade")).code, 0);
  t.strictSame([(await visit(daemon, address)).status, (await visit(daemon, newAddress())).status], [429, 503]);
  socket.reset();
  await untilServed(() => visit(daemon, address));
});
