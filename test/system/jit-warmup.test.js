import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { makeCertificate, startApp, startDaemon, temporaryDirectory, TRANSPORTS } from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";

const WARMED = "a worker has warmed up";
const [{ skip }] = TRANSPORTS;

t.test("a worker warms up before it serves, and leaves no trace of that", { skip }, async (t) => {
  const app = await startApp(t);
  const log = join(temporaryDirectory(), "access.log");
  const settings = {
    log_level: "debug",
    routes: [`*=${app.host}:${app.port}`],
    access: { deny: ["192.0.2.0/24"] },
    limits: { client_rate: 1, client_burst: 2 },
  };
  const daemon = await startDaemon(t, {
    settings,
    transport: "native",
    certificate: makeCertificate(),
    args: ["--access-log", log],
    env: { ROUTER2G_JIT_WARMUP: "on" },
  });
  const warmings = () => daemon.logs.filter(({ msg }) => msg === WARMED);
  t.ok(warmings()[0].requests >= 40, "its made-up requests were passed on, on every protocol");

  for (const client of [await daemon.connect(), await daemon.connectTls()]) {
    client.write("GET /real HTTP/1.1\r\nHost: warmup.invalid\r\n\r\n");
    t.equal((await client.readMessage()).status, 200, "no limit was spent, and no made-up route is left");
    client.close();
  }
  t.same(
    app.requests.map(({ target }) => target),
    ["/real", "/real"],
  );
  const metrics = parseMetrics(await (await fetch(`http://127.0.0.1:${daemon.statusPort}/metrics`)).text());
  const sum = (name) => Object.keys(metrics).reduce((sum, key) => sum + (name.test(key) ? metrics[key] : 0), 0);
  t.same([sum(/^requests_total/), sum(/^tls_handshakes_total/), sum(/^(websocket|tunnel)/)], [2, 1, 0]);

  const from = daemon.logs.length;
  process.kill((await daemon.status()).workers[0].pid, "SIGKILL");
  await daemon.waitForLog("replaced a worker", { from });
  t.equal(warmings().length, 1, "after a crash that left none serving, the next worker does not wait for that");
  await daemon.stop();
  t.notMatch(readFileSync(log, "utf8").replaceAll(/.*\/real.*\n/g, ""), /./, "the access log has only real requests");
});
