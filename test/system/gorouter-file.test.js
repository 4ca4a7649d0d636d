// What a gorouter.yml asks for, seen from outside.
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect as connectHttp2 } from "node:http2";
import { join } from "node:path";
import t from "tap";
import { startHttp2App } from "../../testkit/http2-backends.js";
import {
  eventually,
  makeCertificate,
  request,
  startApp,
  startBus,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";

const LIVENESS = "/is-process-alive-do-not-use-for-loadbalancing";
const CLIENT = "127.0.0.77";
const { cert, key, ca } = makeCertificate();
const TLS = { ca, servername: "localhost" };
const STATUS = { host: "127.0.0.1", user: "u", pass: "p", tls: { port: 0, certificate: cert, key } };

const checks = [];
const app = await startApp(t, {
  handler: (request, response) => {
    if (request.url === "/up") checks.push(request.httpVersion);
    if (request.url === "/many") for (let at = 0; at < 10; at++) response.setHeader(`X-${at}`, "1");
    if (request.url !== "/hang") response.end(`plain ${request.httpVersion}`);
  },
});
const secureApp = await startHttp2App(t, (request, response) => response.end(`tls ${request.httpVersion}`), {
  identity: { cert, key },
  allowHTTP1: true,
});
const bus = await startBus(t);
const publisher = await bus.connect();
const registrations = [
  { uris: ["plain.test"], port: app.port },
  { uris: ["tls.test"], port: app.port, tls_port: secureApp.port, server_cert_domain_san: "localhost" },
].map((one) => JSON.stringify({ host: "127.0.0.1", protocol: "http2", ...one }));
publisher.subscribe("router.start", {
  callback: () => registrations.forEach((one) => publisher.publish("router.register", one)),
});
await publisher.flush();

async function startOn(t, keys, { settings, ...options } = {}) {
  const folder = temporaryDirectory();
  const [file, log] = ["gorouter.yml", "access.log"].map((name) => join(folder, name));
  const common = { start_response_delay_interval: "0s", ca_certs: [ca], status: STATUS, access_log: { file: log } };
  writeFileSync(file, JSON.stringify({ ...common, ...keys }));
  const daemon = await startDaemon(t, { args: ["--config", file, "--nats", bus.url], settings, ...options });
  const get = (host, target) => request(daemon.port, { host, target });
  await eventually(async () => (await get("tls.test")).status === 200, "the routes");
  return { daemon, get, accessLog: () => readFileSync(log, "utf8") };
}

t.jobs = 2;

t.test("a file for TLS, with limits and a private log", async (t) => {
  const { daemon, get, accessLog } = await startOn(
    t,
    {
      ...{ enable_ssl: true, ssl_port: 0, tls_pem: [{ cert_chain: cert, private_key: key }] },
      ...{ max_tls_version: "TLSv1.2", max_response_headers: 10, http_2_endpoint_timeout: "100ms" },
      logging: { disable_log_source_ip: true, disable_log_forwarded_for: true },
    },
    {
      settings: {
        trusted_proxies: "none",
        health_checks: { interval: "100ms", path: "/up" },
        limits: { client_connections: 20 },
      },
    },
  );

  await t.test("HTTP/2 is spoken to an app only over TLS", async (t) => {
    t.strictSame([(await get("plain.test")).body, (await get("tls.test")).body], ["plain 1.1", "tls 2.0"]);
    await eventually(() => checks.includes("1.1"), "a health check in HTTP/1.1");
  });

  await t.test("the balancer's ports answer health checks, and show nothing of the table", async (t) => {
    const { status, status_tls, status_routes } = daemon.listeners;
    const fields = { Authorization: `Basic ${btoa("u:p")}` };
    for (const [{ port }, tls] of [[status], [status_tls, TLS]]) {
      t.equal((await request(port, { tls, target: LIVENESS })).status, 200);
      t.equal((await request(port, { tls, target: "/health", method: "OPTIONS" })).status, 200);
    }
    for (const target of ["/routes", "/varz", "/metrics", "/", "/dashboard/feed"]) {
      t.equal((await request(status.port, { target, fields })).status, 404, target);
    }
    t.match((await request(status_routes.port, { target: "/routes", fields })).body, "plain.test");
  });

  await t.test("max_response_headers holds, and TLS 1.3 is served despite max_tls_version", async (t) => {
    const tls = { ...TLS, minVersion: "TLSv1.3" };
    t.equal((await request(daemon.tlsPort, { host: "plain.test", tls })).status, 200);
    t.equal((await get("plain.test", "/many")).status, 502);
  });

  await t.test("http_2_endpoint_timeout ends only the requests of HTTP/2 clients", async (t) => {
    const patient = await daemon.connect();
    const arrived = once(app.server, "hang");
    app.server.on("request", ({ url }, response) => url === "/hang" && app.server.emit("hang", response));
    patient.write("GET /hang HTTP/1.1\r\nHost: plain.test\r\n\r\n");
    const [response] = await arrived;
    const session = connectHttp2(`https://127.0.0.1:${daemon.tlsPort}`, TLS);
    t.teardown(() => session.destroy());
    const [head] = await once(session.request({ ":authority": "plain.test", ":path": "/hang" }), "response");
    t.equal(head[":status"], 502);
    response.end();
    t.equal((await patient.readMessage()).status, 200);
    patient.close();
  });

  await t.test("no log, and no tail, has a client's address", async (t) => {
    const send = async (line, fields = "") => {
      const wire = await daemon.connect({ localAddress: CLIENT });
      t.teardown(() => wire.close());
      wire.write(`${line} HTTP/1.1\r\nHost: plain.test\r\nX-Forwarded-For: 192.0.2.9\r\n${fields}\r\n`);
      return { wire, status: Number(/ (\d+)/.exec(await wire.readUntil("\r\n"))[1]) };
    };
    const handshake = `Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ${btoa("sixteen bytes...")}\r\n`;
    (await send("GET /tunnel", handshake)).wire.close();
    await send("GET /many");
    const held = await Promise.all(Array.from({ length: 21 }, () => send("GET /held", handshake)));
    t.ok(held.some(({ status }) => status === 429));
    await daemon.waitForOutput(/refused a request at limits.client_connections/);
    await eventually(() => /\/tunnel .* 101 /.test(accessLog()) && / 429 /.test(accessLog()), "the lines");
    const { stdout: tail } = await daemon.run("tail", "--since", "1m", "--json");
    t.match(tail, "/many");
    t.notMatch(accessLog() + daemon.stdout + daemon.stderr + tail, /127\.0\.0\.77|192\.0\.2\.9/);
  });
});

t.test("enable_http2 and enable_nontls_health_checks, when off", async (t) => {
  const status = { ...STATUS, enable_nontls_health_checks: false };
  const { daemon, get } = await startOn(t, { enable_http2: false, status });
  t.equal((await get("tls.test")).body, "tls 1.1");
  t.equal(daemon.listeners.status, null);
  t.equal((await request(daemon.listeners.status_tls.port, { tls: TLS, target: "/health" })).status, 200);
});

t.test("without backends.enable_tls an app is reached on its plain port, after a restart too", async (t) => {
  const keys = { backends: { enable_tls: false } };
  const first = await startOn(t, keys);
  t.equal((await first.get("tls.test")).body, "plain 1.1");
  await first.daemon.stop();
  const { get } = await startOn(t, keys, { stateDir: first.daemon.stateDir });
  for (const turn of [1, 2]) t.equal((await get("tls.test")).body, "plain 1.1", `turn ${turn}`);
});
