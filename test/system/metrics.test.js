import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  assertPasses,
  clientFrame,
  closedPort,
  DOWNSTREAMS,
  eachTransport,
  eventually,
  freeze,
  makeCertificate,
  OPCODE,
  request,
  ROOT,
  serverFrame,
  startApp,
  startBus,
  startDaemon,
  startRawBackend,
  switchingProtocols,
  TRANSPORTS,
} from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";

const certificate = makeCertificate();
const bus = await startBus(t);
const app = await startApp(t, {
  handler: (request, response) => request.resume().on("end", () => response.writeHead(+request.url.slice(1)).end("hi")),
});
const TUNNEL_DOWNSTREAMS = DOWNSTREAMS.filter(({ name }) => name === "http1" || name === "http2");

async function watch(t, transport) {
  const settings = { workers: 2, http2_websockets: true, metrics: { max_routes: 3 }, nats: bus.url, warmup: "0s" };
  const daemon = await startDaemon(t, { transport, certificate, settings });
  const page = () => request(daemon.statusPort, { target: "/metrics" });
  const scrape = async () => parseMetrics(String((await page()).body));
  const until = (series, value) => eventually(async () => (await scrape())[series] === value, `${series} ${value}`);

  await daemon.addRoute("a.test", app);
  await daemon.addRoute("dead.test", closedPort(t), closedPort(t));
  await Promise.all(
    Array.from({ length: 20 }, () =>
      request(daemon.port, { host: "a.test", method: "PUT", target: "/200", body: "abc" }),
    ),
  );
  await request(daemon.port, { host: "a.test", target: "/299" });
  for (const host of ["dead.test", "x.test", "y.test"]) await request(daemon.port, { host });
  const first = await scrape();
  t.has(first, {
    'requests_total{route="a.test",status="200"}': 20,
    'requests_total{route="a.test",status="2xx"}': 1,
    'requests_total{route="dead.test",status="502"}': 1,
    'requests_total{route="(none)",status="404"}': 2,
    'failures_total{route="dead.test",cause="connect_failed"}': 1,
    'retries_total{route="dead.test"}': 1,
    'body_bytes_total{route="a.test",direction="in"}': 60,
    'body_bytes_total{route="a.test",direction="out"}': 42,
    'backend_duration_seconds_count{route="a.test"}': 21,
    ...{ healthy: 1, routes: 2, endpoints: 3, bus_connected: 1, bus_connects_total: 1, workers_configured: 2 },
    [`certificate_expiry_timestamp_seconds{file="${certificate.certFile}"}`]:
      Date.parse(new X509Certificate(readFileSync(certificate.certFile)).validTo) / 1000,
  });
  t.ok(first['worker_resident_memory_bytes{worker="1"}'] > 1e7 && first['worker_loop_delay_seconds{worker="0"}'] >= 0);

  const backend = await startRawBackend(t);
  await daemon.addRoute("ws.test", backend);
  const tunnels = [];
  for (const downstream of TUNNEL_DOWNSTREAMS) {
    const session = await downstream.connect(daemon);
    t.teardown(() => session.close());
    const call = session.openWebSocket({ host: "ws.test" });
    const peer = await backend.accept();
    peer.write(switchingProtocols(await peer.readHead()));
    tunnels.push({ client: await call.tunnel(), peer });
  }
  const [overHttp1, overHttp2] = tunnels;
  await daemon.removeRoute("ws.test");
  t.has(await scrape(), { 'websockets_open{route="ws.test"}': 2, 'requests_total{route="ws.test",status="101"}': 2 });
  for (const { client, peer } of tunnels) await assertPasses(t, client, peer, clientFrame("hello"));
  t.has(await scrape(), { 'websocket_frames_total{route="ws.test",direction="in"}': 2 }, "counted while they are open");
  for (const { client, peer } of [overHttp2, overHttp1]) {
    await assertPasses(t, client, peer, clientFrame(Buffer.from([0x03, 0xe9]), { opcode: OPCODE.close }));
    await assertPasses(t, peer, client, serverFrame(Buffer.from([0x03, 0xe9]), { opcode: OPCODE.close }));
    client.end();
    peer.end();
  }
  await until('websockets_open{route="ws.test"}', 0);
  t.has(await scrape(), {
    'websocket_closes_total{route="ws.test",code="1001"}': 2,
    'websocket_frames_total{route="ws.test",direction="in"}': 4,
    'websocket_frames_total{route="ws.test",direction="out"}': 2,
    'body_bytes_total{route="ws.test",direction="out"}': 8,
    'tls_handshakes_total{result="completed"}': 1,
  });

  const unused = await daemon.connectTls();
  await eventually(() => unused.session, "a ticket, which shows that the router has ended the handshake");
  unused.close();
  await until('tls_handshakes_total{result="unused"}', 1);
  await t.rejects(daemon.connectTls({ maxVersion: "TLSv1.2", ciphers: "AES128-SHA" }));
  await until('tls_handshakes_total{result="failed"}', 1);

  await daemon.addRoute("ws.test", backend);
  await daemon.addRoute("late.test", backend);
  const session = await TUNNEL_DOWNSTREAMS[0].connect(daemon);
  t.teardown(() => session.close());
  const call = session.openWebSocket({ host: "late.test" });
  const peer = await backend.accept();
  peer.write(switchingProtocols(await peer.readHead()));
  await call.tunnel();

  const { fields, body } = await page();
  t.equal(fields.get("content-type"), "text/plain; version=0.0.4; charset=utf-8");
  const before = parseMetrics(String(body));
  t.equal(before['websockets_open{route="(other)"}'], 1);
  for (const file of ["config/prometheus-alerts.yml", "config/grafana-dashboard.json"]) {
    const names = readFileSync(join(ROOT, file), "utf8").match(/router2g_\w+/g);
    // Without ACME, its families have no series.
    const startOf = (name) => (name.startsWith("router2g_acme_") ? `# TYPE ${name}` : name);
    const missing = names.filter((name) => !new RegExp(`^${startOf(name)}[{ ]`, "m").test(body));
    t.strictSame(missing, [], `${file} names only series that exist`);
  }

  await daemon.removeRoute("dead.test");
  await daemon.addRoute("next.test", app);
  await request(daemon.port, { host: "next.test", target: "/200" });
  const renewed = await scrape();
  t.equal(renewed['requests_total{route="next.test",status="200"}'], 1, "it has the place of a route that is gone");
  t.strictSame(
    Object.keys(renewed).filter((series) => series.includes("dead.test")),
    [],
  );

  // The rest is the master's doing, and takes seconds.
  if (transport !== "portable") return;
  const { workers } = await daemon.status();
  try {
    await freeze(workers[0].pid);
    t.ok((await scrape()).workers_responsive < 2, "a frozen worker shows, and does not hold the scrape");
  } finally {
    for (const { pid } of workers) process.kill(pid, "SIGKILL");
  }
  await until("worker_deaths_total", 2);
  await until("workers_responsive", 2);
  const after = await scrape();
  t.has(after, { 'websockets_open{route="(other)"}': 0, 'worker_connections{worker="1"}': 0 });
  const counters = Object.keys(renewed).filter((series) => /^\w+_(?:total|bucket|sum|count)\b/.test(series));
  const fallen = counters.filter((series) => !(after[series] >= renewed[series]));
  t.strictSame(fallen, [], "no counter fell");
}

t.jobs = TRANSPORTS.length;
eachTransport(t, watch);
