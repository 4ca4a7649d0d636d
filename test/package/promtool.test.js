import { spawnSync } from "node:child_process";
import { once } from "node:events";
import t from "tap";
import { WebSocket } from "ws";
import { ensurePromtool } from "../../scripts/promtool.js";
import {
  closedPort,
  eventually,
  makeCertificate,
  request,
  ROOT,
  startApp,
  startBus,
  startDaemon,
  within,
} from "../../testkit/index.js";

const program = await ensurePromtool();

function promtool(args, input) {
  const { status, stdout, stderr } = spawnSync(program, args, { cwd: ROOT, input, encoding: "utf8" });
  return { status, output: stdout + stderr };
}

t.test("promtool passes the alert rules", async (t) => {
  const result = promtool(["check", "rules", "--lint-fatal", "config/prometheus-alerts.yml"]);
  t.match(result, { status: 0, output: /SUCCESS: [1-9]\d* rules found/ });
});

t.test("a failing renewal alerts long before a short-lived certificate ends", async (t) => {
  t.match(promtool(["test", "rules", "test/fixtures/certificate-alerts.yml"]), { status: 0, output: /SUCCESS/ });
});

t.test("promtool passes /metrics after every kind of traffic", async (t) => {
  const certificate = makeCertificate();
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const daemon = await startDaemon(t, { certificate, settings: { nats: [bus.url] } });
  await daemon.addRoute("app.test", app);
  await daemon.addRoute("down.test", closedPort(t));

  for (const host of ["app.test", "down.test", "unknown.test"]) await request(daemon.port, { host });
  await request(daemon.tlsPort, { host: "app.test", tls: { ca: certificate.ca } });
  const socket = new WebSocket(`ws://127.0.0.1:${daemon.port}`, { headers: { Host: "app.test" } });
  await within(once(socket, "open"), "the WebSocket to open");
  socket.send("hello");
  socket.close(1000);

  let metrics;
  const isCounted = async () => {
    metrics = (await request(daemon.statusPort, { host: "localhost", target: "/metrics" })).body;
    return /^router2g_\w+\{.*route="down\.test"/m.test(metrics) && /^router2g_websocket\w+\{.*"1000"/m.test(metrics);
  };
  await eventually(isCounted, () => `the traffic to be counted in\n${metrics}`);
  t.strictSame(promtool(["check", "metrics"], metrics), { status: 0, output: "" });
  t.not(promtool(["check", "metrics"], `${metrics}broken{ 1\n`).status, 0, "and it does read them");
});
