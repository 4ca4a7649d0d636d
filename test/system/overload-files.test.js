import { connect } from "node:net";
import t from "tap";
import {
  eachTransport,
  eventually,
  formatHead,
  DOWNSTREAMS,
  makeCertificate,
  request,
  startApp,
  startDaemon,
  startRawBackend,
  switchingProtocols,
  WEBSOCKET_OFFER,
} from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { filesOf, reloadWith } from "../../testkit/reloading.js";

const FILES = 200;
/** Two descriptors each, after those that a worker keeps for itself. */
const MOST_CLIENTS = (FILES - 64) / 2;
const host = "app.test";
const timeouts = { request_head: "5m", backend_idle: "5m" };
const certificate = makeCertificate();

/** Connections that send `text` and never close. `closed` counts those that the router has. */
function crowd(t, port, count, text) {
  const state = { closed: 0 };
  state.sockets = Array.from({ length: count }, () => {
    const socket = connect({ port, host: "127.0.0.1", allowHalfOpen: true }).on("error", () => {});
    socket.write(text);
    t.teardown(() => socket.destroy());
    return socket.on("end", () => state.closed++).resume();
  });
  return state;
}

function dribble(t, port, count, text) {
  const { sockets } = crowd(t, port, count, text);
  const timer = setInterval(() => sockets.forEach((socket) => socket.write("a")), 100);
  t.teardown(() => clearInterval(timer));
}

/** A request that its backend has yet to answer, and a tunnel. Returns a check that both still work. */
async function beginWork(t, daemon) {
  const backend = await startRawBackend(t);
  await daemon.addRoute("busy.test", backend);
  const begin = async (fields) => {
    const client = await daemon.connect();
    t.teardown(() => client.close());
    client.write(formatHead("GET / HTTP/1.1", { Host: "busy.test", ...fields }));
    const peer = await backend.accept();
    return { client, peer, head: await peer.readHead() };
  };
  const [call, tunnel] = [await begin(), await begin(WEBSOCKET_OFFER)];
  tunnel.peer.write(switchingProtocols(tunnel.head));
  await tunnel.client.readHead();
  return async () => {
    call.peer.respond(200, {}, "late");
    tunnel.peer.write("\x01\x02hi");
    t.strictSame([(await call.client.readMessage()).body, await tunnel.client.read(4)], ["late", "\x01\x02hi"]);
  };
}

async function metricsOf(daemon) {
  const { body } = await request(daemon.statusPort, { host: "localhost", target: "/metrics" });
  return parseMetrics(body);
}

const shedCount = async (daemon) => (await metricsOf(daemon))['events_total{event="idle_shed"}'];

const statusOf = async (daemon, name = host) => (await request(daemon.port, { host: name })).status;

t.jobs = 2;
eachTransport(t, async (t, transport) => {
  const wrapper = ["prlimit", `--nofile=${FILES}`];
  const daemon = await startDaemon(t, { transport, certificate, wrapper, settings: { timeouts } });
  let shedBefore;
  const newlyShed = async () => (await shedCount(daemon)) - shedBefore;

  // Each case starts with no client, and with an app that has no pooled connection.
  t.beforeEach(async (t) => {
    await eventually(async () => (await daemon.status()).workers[0].connections === 0, "the last case's clients to go");
    const app = await startApp(t);
    await daemon.addRoute(host, app);
    t.teardown(() => daemon.removeRoute(host, app));
    shedBefore = await shedCount(daemon);
  });

  t.test("heads that dribble make way, and work in hand is never shed", async (t) => {
    const checkWork = await beginWork(t, daemon);
    dribble(t, daemon.port, 2 * MOST_CLIENTS, "GET / HTTP/1.1\r\nX-Slow: ");
    dribble(t, daemon.tlsPort, MOST_CLIENTS, "\x16\x03\x01\x30\x00");
    await daemon.waitForLog("closing idle connections near the file limit");
    for (let i = 0; i < 3; i++) t.equal(await statusOf(daemon), 200);
    await checkWork();
    t.ok((await newlyShed()) >= MOST_CLIENTS);
  });

  t.test("idle clients of every downstream go before an unfinished head, though it is older", async (t) => {
    const slow = await daemon.connect();
    t.teardown(() => slow.close());
    slow.write(`GET / HTTP/1.1\r\nHost: ${host}\r\n`);
    for (const downstream of DOWNSTREAMS) {
      const session = await downstream.connect(daemon);
      t.teardown(() => session.close());
      await session.send({ host }).response();
    }
    // Only a connection that has been quiet for a moment is shed, and no event says when that is.
    const idle = crowd(t, daemon.port, 8, formatHead("GET / HTTP/1.1", { Host: host }));
    const held = async () => (await daemon.status()).workers[0].connections;
    await eventually(async () => (await held()) === 9 + DOWNSTREAMS.length, "the idle clients");
    const since = Date.now();
    await eventually(() => Date.now() - since > 1000, "them to have been quiet");
    const backend = await startRawBackend(t);
    await daemon.addRoute("crowded.test", backend);
    const busy = MOST_CLIENTS - 6;
    crowd(t, daemon.port, busy, formatHead("GET / HTTP/1.1", { Host: "crowded.test" }));
    for (let i = 0; i < busy; i++) await backend.accept();
    await eventually(() => idle.closed >= 4, "idle clients to be closed");
    t.ok((await newlyShed()) >= 4 + DOWNSTREAMS.length);
    slow.write("\r\n");
    t.equal((await slow.readMessage()).status, 200);
  });

  t.test("pooled connections make way for those that are needed", async (t) => {
    const wires = await Promise.all(Array.from({ length: 40 }, () => daemon.connect()));
    t.teardown(() => wires.forEach((wire) => wire.close()));
    const session = await DOWNSTREAMS.find(({ protocol }) => protocol.startsWith("HTTP/2")).connect(daemon);
    t.teardown(() => session.close());
    for (let round = 0; round < 6; round++) {
      const backend = await startRawBackend(t);
      await daemon.addRoute(`pool${round}.test`, backend);
      const calls = Array.from({ length: 40 }, () => session.send({ host: `pool${round}.test` }));
      const peers = [];
      while (peers.length < calls.length) peers.push(await backend.accept());
      for (const peer of peers) await peer.readHead().then(() => peer.respond());
      const statuses = await Promise.all(calls.map(async (call) => (await call.response()).status));
      t.strictSame([...new Set(statuses)], [200]);
    }
    t.ok((await newlyShed()) > 0);
  });

  t.test("refused clients that never hang up do not keep their descriptors", async (t) => {
    dribble(t, daemon.port, 2 * FILES, "not HTTP\r\n\r\n");
    await eventually(async () => (await newlyShed()) > 0, "some to be shed");
    t.equal(await statusOf(daemon), 200);
  });

  t.test("a worker that is full of work leaves newcomers waiting, and then takes them", async (t) => {
    const backend = await startRawBackend(t);
    await daemon.addRoute("full.test", backend);
    const busy = crowd(t, daemon.port, MOST_CLIENTS, formatHead("GET / HTTP/1.1", { Host: "full.test" }));
    for (let i = 0; i < MOST_CLIENTS; i++) await backend.accept();
    await eventually(async () => (await metricsOf(daemon))['worker_full{worker="0"}'] === 1, "the worker to be full");
    const newcomer = statusOf(daemon);
    t.equal(busy.closed, 0);
    for (const socket of busy.sockets.slice(0, 5)) socket.resetAndDestroy();
    t.equal(await newcomer, 200);
  });

  t.test("an app that floods and one that never answers leave room for a third", async (t) => {
    await reloadWith(daemon, {
      transport,
      tls: { port: 0, ...filesOf(certificate) },
      timeouts,
      limits: { route_connections: 20 },
    });
    const endless = (_request, response) => {
      const piece = Buffer.alloc(64 * 1024);
      const pour = () => response.write(piece, (error) => error || setImmediate(pour));
      pour();
    };
    await daemon.addRoute("flood.test", await startApp(t, { handler: endless }));
    await daemon.addRoute("slow.test", await startRawBackend(t));
    const { sockets } = crowd(t, daemon.port, 4, formatHead("GET / HTTP/1.1", { Host: "flood.test" }));
    const slow = crowd(t, daemon.port, FILES, formatHead("GET / HTTP/1.1", { Host: "slow.test", Connection: "close" }));
    await eventually(() => sockets.every((socket) => socket.bytesRead > 1e6), "the flood");
    await eventually(() => slow.closed === FILES - 20, "all but 20 to be refused");
    for (let i = 0; i < 5; i++) t.equal(await statusOf(daemon), 200);
  });
});
