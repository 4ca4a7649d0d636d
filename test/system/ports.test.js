import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { createConnection } from "node:net";
import { join } from "node:path";
import t from "tap";
import {
  connect,
  eachTransport,
  eventually,
  freeze,
  makeCertificate,
  request,
  spawnDaemon,
  startApp,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";

t.jobs = 4;

const overTls = (port, path, { ca }) =>
  new Promise((resolve, reject) => {
    const options = { host: "127.0.0.1", servername: "localhost", port, path, ca, agent: false };
    get(options, (response) => resolve(response.resume().statusCode)).on("error", reject);
  });

t.test("TLS alone, the further status ports, and the pid file", async (t) => {
  const [certificate, renewed] = [makeCertificate(), makeCertificate()];
  const pidFile = join(temporaryDirectory(), "router2g.pid");
  const status = { routes_port: 0, tls_port: 0, tls_cert: certificate.certFile, tls_key: certificate.keyFile };
  const daemon = await startDaemon(t, { certificate, settings: { http: false, pid_file: pidFile, status } });
  const { http, status_routes, status_tls } = daemon.listeners;
  t.equal(http, null);
  t.equal(await overTls(daemon.tlsPort, "/", certificate), 404);
  t.equal((await request(status_routes.port, { target: "/routes" })).status, 200);
  t.equal(await overTls(status_tls.port, "/health", certificate), 200);
  t.equal(await overTls(status_tls.port, "/routes", certificate), 404);
  for (const { port } of [status_routes, daemon.listeners.status]) {
    await t.rejects(daemon.addRoute("a.test", `127.0.0.1:${port}`), /status/);
  }

  for (const file of ["certFile", "keyFile"]) writeFileSync(certificate[file], readFileSync(renewed[file]));
  await daemon.control.call("reload", {});
  t.equal(await overTls(status_tls.port, "/health", renewed), 200, "a reload renews the certificate");

  t.equal(readFileSync(pidFile, "utf8"), `${daemon.pid}\n`);
  await daemon.stop();
  t.notOk(existsSync(pidFile));
});

async function fillBacklog(t, transport) {
  const daemon = await startDaemon(t, { transport, settings: { backlog: 5 } });
  const [{ pid }] = (await daemon.status()).workers;
  await freeze(pid);
  const sockets = Array.from({ length: 10 }, () => createConnection(daemon.port, "127.0.0.1").on("error", () => {}));
  const port = daemon.port.toString(16).padStart(4, "0");
  const dialling = new RegExp(`:${port} 02 `, "gi");
  const isFull = () =>
    sockets.filter(({ pending }) => !pending).length === 6 &&
    readFileSync("/proc/net/tcp", "latin1").match(dialling)?.length === 4;
  await t.resolves(eventually(isFull, "a full queue"), "the kernel queues the backlog and one more");
  for (const socket of sockets) socket.destroy();
  process.kill(pid, "SIGCONT");
}

t.test("the backlog", { skip: process.platform !== "linux" }, async (t) => eachTransport(t, fillBacklog));

t.test("a pid file that cannot be written stops the start", async (t) => {
  const daemon = spawnDaemon(t, { settings: { pid_file: join(temporaryDirectory(), "absent/pid") } });
  t.match(await daemon.exited(), { code: 1, stderr: /cannot write the pid file .*ENOENT\nCreate its directory/ });
});

t.test("ports that are shut during the warm-up refuse, and a stop then waits for no balancer", async (t) => {
  const daemon = await startDaemon(t, { settings: { shut_during_warmup: true, warmup: "1h", drain_wait: "1h" } });
  await t.rejects(connect({ port: daemon.port }), { code: "ECONNREFUSED" });
  t.equal((await request(daemon.statusPort, { target: "/health" })).status, 503);
  t.equal((await daemon.stop()).code, 0);
});

t.test("they serve by the time that /health passes", async (t) => {
  const app = await startApp(t);
  const settings = { shut_during_warmup: true, warmup: "200ms", routes: [`a.test=${app.address}`] };
  const daemon = await startDaemon(t, { settings });
  await eventually(async () => (await request(daemon.statusPort, { target: "/health" })).status === 200, "health");
  t.equal((await request(daemon.port, { host: "a.test" })).status, 200);
});
