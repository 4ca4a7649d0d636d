import { once } from "node:events";
import t from "tap";
import WebSocket, { WebSocketServer } from "ws";
import { eachTransport, eventually, makeCertificate, OPCODE, request, startDaemon } from "../../testkit/index.js";
import { clientFrame, startRawBackend, switchingProtocols, within } from "../../testkit/index.js";
import { DOWNSTREAMS } from "../../testkit/downstreams.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { closeFrame, readFrame } from "../transport/tunnel-rig.js";

const TUNNEL_DOWNSTREAMS = DOWNSTREAMS.filter(({ lacks }) => !lacks.includes("websockets"));
const certificate = makeCertificate();
t.jobs = 2;

eachTransport(t, async (t, transport) => {
  const app = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  await once(app, "listening");
  t.teardown(() => app.close());
  const codesAtApp = [];
  let strays = 0;
  app.on("connection", (socket) => socket.on("close", (code) => codesAtApp.push(code)).on("pong", () => strays++));

  const pings = { interval: "100ms", timeout: "1500ms" };
  const settings = { workers: 2, http2_websockets: true, drain_timeout: "4s", pings };
  const daemon = await startDaemon(t, { transport, certificate, settings });
  const raw = await startRawBackend(t);
  await daemon.addRoute("app.test", `127.0.0.1:${app.address().port}`);
  await daemon.addRoute("raw.test", raw);

  async function openRaw(t, downstream) {
    const session = await downstream.connect(daemon);
    t.teardown(() => session.close());
    const call = session.openWebSocket({ host: "raw.test" });
    const peer = await raw.accept();
    peer.write(switchingProtocols(await peer.readHead()));
    return { client: await call.tunnel(), peer };
  }

  const sockets = Array.from({ length: 40 }, (_, index) => {
    const url = index % 2 ? `wss://127.0.0.1:${daemon.tlsPort}` : `ws://127.0.0.1:${daemon.port}`;
    return new WebSocket(url, { headers: { Host: "app.test" }, ca: certificate.ca, servername: "localhost" });
  });
  const closes = sockets.map((socket) => once(socket, "close").then(([code]) => code));
  await within(Promise.all(sockets.map((socket) => once(socket, "ping"))), "pings");

  await t.test("on every downstream a dead client is found, and shows in the log and the metrics", async (t) => {
    const [mute, dead] = [[], []];
    for (const list of [mute, dead])
      for (const downstream of TUNNEL_DOWNSTREAMS) list.push(await openRaw(t, downstream));
    for (const { client } of dead)
      client.write(clientFrame((await readFrame(client)).payload, { opcode: OPCODE.pong }));
    for (const { client, peer } of dead) {
      t.has(await readFrame(client), { opcode: OPCODE.ping });
      t.has(await readFrame(peer), { opcode: OPCODE.close, masked: true, payload: closeFrame(1001) });
      await Promise.all([client.ended(), peer.ended()]);
      peer.close();
    }
    for (const { client, peer } of mute) {
      client.write(clientFrame("still here"));
      t.has(await readFrame(peer), { payload: "still here" }, "one that has never answered is not taken for dead");
      peer.close();
    }
    await daemon.waitForLog({ msg: "tunnel", ended_by: "router", cause: "ping_unanswered", close_code: 1001 });
    const metrics = parseMetrics(String((await request(daemon.statusPort, { target: "/metrics" })).body));
    t.has(metrics, { 'events_total{event="closed_unanswered"}': dead.length, 'websockets_open{route="app.test"}': 40 });
    t.ok(metrics['events_total{event="ping"}'] >= 40 + dead.length);
    t.equal(strays, 0, "no answer to a ping reached the app");
  });

  await t.test("a stop closes every WebSocket with 1001 to both sides, a few at a time, and exits 0", async (t) => {
    const { client, peer } = await openRaw(
      t,
      TUNNEL_DOWNSTREAMS.findLast(({ name }) => /2/.test(name)),
    );
    const stopped = daemon.stop();
    await Promise.race(closes);
    t.ok(sockets.filter(({ readyState }) => readyState === WebSocket.OPEN).length > 0);
    let frame;
    while ((frame = await readFrame(client)).opcode === OPCODE.ping)
      client.write(clientFrame(frame.payload, { opcode: OPCODE.pong }));
    t.has(frame, { opcode: OPCODE.close, payload: closeFrame(1001) }, "inside HTTP/2 too");
    client.end(clientFrame(frame.payload, { opcode: OPCODE.close }));
    t.has(await readFrame(peer), { opcode: OPCODE.close, payload: closeFrame(1001) });
    peer.close();
    t.same(await Promise.all(closes), Array(40).fill(1001));
    await eventually(() => codesAtApp.length === 40, "the app's closes");
    t.same(codesAtApp, Array(40).fill(1001));
    t.equal((await stopped).code, 0);
    t.equal(daemon.logs.filter(({ cause }) => cause === "closed_for_stop").length, 41);
  });
});
