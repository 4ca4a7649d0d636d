import t from "tap";
import {
  eachTransport,
  eventually,
  formatHead,
  needing,
  request,
  runCases,
  startApp,
  startDaemon,
  TRANSPORTS,
  WEBSOCKET_OFFER,
} from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { GOOD_HEADERS } from "../../testkit/proxy-headers.js";
import { reloadWith } from "../../testkit/reloading.js";

const BALANCER = "127.0.0.2";
const PROXY_PEER = "127.0.0.3";
const PROBE = { "User-Agent": "HTTP-Monitor/1.1" };
const host = "app.test";
const timeouts = { request_head: "5m" };

let addresses = 0;
const newAddress = () => `127.0.1.${++addresses}`;
const summary = ({ status, fields }) => [status, fields.get("router2g-limit"), fields.get("retry-after")];
const refused = (status, limit) => [status, `limits.${limit}`, "1"];

async function ask(wire, fields) {
  wire.write(formatHead("GET / HTTP/1.1", { Host: host, ...fields }));
  return wire.readMessage();
}

async function connect(t, daemon, localAddress) {
  const wire = await daemon.connect({ localAddress });
  t.teardown(() => wire.close());
  return wire;
}

async function openWebSocket(t, daemon, localAddress, fields) {
  const wire = await connect(t, daemon, localAddress);
  wire.write(formatHead("GET / HTTP/1.1", { Host: host, ...WEBSOCKET_OFFER, ...fields }));
  t.equal((await wire.readHead()).status, 101);
  return wire;
}

async function visit(daemon, localAddress, fields) {
  const wire = await daemon.connect({ localAddress });
  return ask(wire, fields).finally(() => wire.close());
}

/** A slow machine earns tokens back, so a rate is met by asking until it refuses. */
async function untilRefused(send) {
  for (let served = 0; served < 500; served++) {
    const response = await send();
    if (response.status >= 429) return { served, response };
  }
  throw new Error("nothing was refused");
}

const untilServed = (send) => eventually(async () => (await send()).status === 200, "a request to be let in");

async function start(t, transport, settings) {
  const daemon = await startDaemon(t, { transport, settings: { timeouts, ...settings } });
  await daemon.addRoute(host, await startApp(t));
  return daemon;
}

t.jobs = 2;

t.test("connections", async (t) =>
  runCases(t, {
    settings: { limits: { client_connections: 2, route_connections: 1 } },
    together: true,
    everyFront: {
      async "a client's third connection gets 429, until one of the others ends"(t, stage) {
        const localAddress = newAddress();
        await stage.app();
        const held = [await stage.connect({ localAddress }), await stage.connect({ localAddress })];
        for (const session of held) t.equal((await session.send({ host: stage.host }).response()).status, 200);
        t.strictSame(summary(await stage.fetch({ localAddress })), refused(429, "client_connections"));
        await stage.logged({ status: 429, cause: "client_connections" });
        t.equal((await stage.fetch({ localAddress, fields: PROBE })).status, 200, "a probe is answered");
        t.equal((await stage.fetch({ localAddress: newAddress() })).status, 200, "and so is another client");
        held[0].close();
        await untilServed(() => stage.fetch({ localAddress }));
      },

      async "a request in flight fills its route, and no other"(t, stage) {
        const backend = await stage.backend();
        const call = (await stage.connect({ localAddress: newAddress() })).send({ host: stage.host });
        const peer = await backend.accept();
        await peer.readHead();
        t.strictSame(summary(await stage.fetch({ localAddress: newAddress() })), refused(503, "route_connections"));
        await stage.app({ uri: `${stage.host}/other` });
        t.equal((await stage.fetch({ localAddress: newAddress(), target: "/other" })).status, 200);
        peer.respond();
        await call.response();
        const next = stage.fetch({ localAddress: newAddress() });
        await peer.readHead();
        peer.respond();
        t.equal((await next).status, 200);
      },

      ...needing("websockets", {
        async "a WebSocket counts for its route and its client until it closes"(t, stage) {
          const localAddress = newAddress();
          await stage.app();
          const session = await stage.connect({ localAddress });
          await session.openWebSocket({ host: stage.host }).tunnel();
          const second = await stage.connect({ localAddress });
          t.equal((await second.send({ host: stage.host }).response()).status, 503);
          t.equal((await stage.fetch({ localAddress })).status, 429);
          session.close();
          await untilServed(() => stage.fetch({ localAddress }));
          await stage.logged({ phase: "tunnel" });
        },
      }),
    },
  }),
);

t.test("rates", async (t) =>
  runCases(t, {
    settings: { limits: { client_rate: 1, client_burst: 3, route_rate: 2, route_burst: 5 } },
    together: true,
    everyFront: {
      async "a client has its burst, on known routes or not, and probes are free"(t, stage) {
        const session = await stage.connect({ localAddress: newAddress() });
        const send = (fields) => session.send({ host: stage.host, fields }).response();
        const { served, response } = await untilRefused(send);
        t.ok(served >= 3);
        t.strictSame(summary(response), refused(429, "client_rate"));
        t.equal((await send(PROBE)).status, 200);
      },

      async "a route has its burst, whoever asks"(t, stage) {
        const app = await stage.app();
        const { served, response } = await untilRefused(() => stage.fetch({ localAddress: newAddress() }));
        t.strictSame([served >= 5, app.requests.length], [true, served]);
        t.strictSame(summary(response), refused(503, "route_rate"));
      },
    },
  }),
);

eachTransport(t, async (t, transport) => {
  await t.test("behind a balancer the client is limited, and the balancer is not", async (t) => {
    const limits = { client_connections: 1 };
    const daemon = await start(t, transport, { limits, trusted_proxies: [BALANCER], proxy_protocol: [PROXY_PEER] });
    const from = (address) => ({ "X-Forwarded-For": address });
    const socket = await openWebSocket(t, daemon, BALANCER, from("2001:db8::1"));
    const kept = await connect(t, daemon, BALANCER);
    t.equal((await ask(kept, from("198.51.100.1, 2001:db8::2"))).status, 429, "the same /64");
    t.equal((await ask(kept, from("2001:db8:0:1::1"))).status, 200, "the balancer's connection goes on");
    await openWebSocket(t, daemon, BALANCER);
    t.equal((await ask(kept)).status, 200);
    t.equal((await visit(daemon, newAddress(), from("2001:db8::1"))).status, 200, "a stranger's word is nothing");

    const through = async (header) => {
      const wire = await connect(t, daemon, PROXY_PEER);
      wire.write(GOOD_HEADERS[header][0]);
      return (await ask(wire)).status;
    };
    const statuses = [];
    for (const one of ["1, IPv4", "2, IPv4", "2, IPv6", "2, LOCAL", "2, LOCAL"]) statuses.push(await through(one));
    t.strictSame(statuses, [200, 429, 429, 200, 200]);
    socket.reset();
    await untilServed(() => ask(kept, from("2001:db8::2")));
  });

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
  const daemon = await start(t, "auto", { workers: 2, limits });
  const [first, second] = (await daemon.status()).workers.map(({ pid }) => pid);
  const whileFrozen = async (pid, action) => {
    process.kill(pid, "SIGSTOP");
    return action().finally(() => process.kill(pid, "SIGCONT"));
  };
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
  t.ok((await untilRefused(() => ask(wires[1]))).served < 500, "the second has only what the first left");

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
