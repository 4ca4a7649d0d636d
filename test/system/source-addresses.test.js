import { execFileSync, spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { networkInterfaces } from "node:os";
import t from "tap";
import { sourcesFor } from "#lib/proxy/upstream/sources";
import { register, startHttp2App } from "../../testkit/http2-backends.js";
import { HTTP2_DOWNSTREAM } from "../../testkit/http2-client.js";
import { listen, makeCertificate, request, startApp, startDaemon, startRawBackend } from "../../testkit/index.js";
import { reloadWith } from "../../testkit/reloading.js";
import { eachTransport } from "../../testkit/transports.js";

const SOURCES = ["127.0.0.2", "127.0.0.3"];
const PORT_RANGE = "/proc/sys/net/ipv4/ip_local_port_range";
/** The file runs again with this, in a network namespace, where it can take the ports away from nobody else. */
const ALONE = "--in-own-network";

function tellSource({ socket }, response) {
  response.end(socket.remoteAddress);
}

async function comesFromEachSource(t, transport) {
  const certificate = makeCertificate({ names: ["app.internal"] });
  const identity = { cert: certificate.cert, key: certificate.key, serverName: "app.internal" };
  const settings = {
    source_addresses: SOURCES,
    backend_tls: { ca: certificate.caFile },
    timeouts: { backend_idle: "1m" },
  };
  const daemon = await startDaemon(t, { transport, settings });
  const http2 = { protocol: "http2" };
  const secure = await listen(t, createServer(identity, tellSource), {});
  await register(daemon, "plain.test", await startApp(t, { handler: tellSource }));
  await register(daemon, "tls.test", { ...secure, ...identity });
  await register(daemon, "h2c.test", await startHttp2App(t, tellSource), http2);
  await register(daemon, "h2.test", await startHttp2App(t, tellSource, { identity }), http2);
  const hosts = ["plain.test", "tls.test", "h2c.test", "h2.test"];
  const seen = () => Promise.all(hosts.map(async (host) => String((await request(daemon.port, { host })).body)));

  // A new limit retires the pooled connections.
  for (const [round, source] of [...SOURCES, SOURCES[0]].entries()) {
    t.strictSame(await seen(), Array(4).fill(source));
    await reloadWith(daemon, settings);
    t.strictSame(await seen(), Array(4).fill(source), "a reload that changes nothing keeps them");
    settings.limits = { streams: 10 + round };
    await reloadWith(daemon, settings);
  }
  for (const address of ["192.0.2.1", "0.0.0.0"]) {
    const refusal = new RegExp(`source_addresses has ${address}, which is not an address of this machine`);
    await t.rejects(reloadWith(daemon, { source_addresses: [SOURCES[0], address] }), refusal);
  }

  await reloadWith(daemon, { ...settings, source_addresses: [] });
  t.strictSame(await seen(), Array(4).fill("127.0.0.1"));
}

async function runsOutOfDescriptors(t, transport) {
  const daemon = await startDaemon(t, { transport, certificate: makeCertificate() });
  const [app, session] = await Promise.all([startApp(t), HTTP2_DOWNSTREAM.connect(daemon)]);
  t.teardown(() => session.close());
  await daemon.addRoute("a.test", app);
  t.equal((await session.send({ host: "other.test" }).response()).status, 404);
  // An open stream keeps the connection from being shed as idle.
  const holder = await startRawBackend(t);
  await daemon.addRoute("held.test", holder);
  session.send({ host: "held.test" });
  await holder.accept();
  const [{ pid }] = (await daemon.status()).workers;
  execFileSync("prlimit", ["--pid", String(pid), "--nofile=3:"]);
  t.equal((await session.send({ host: "a.test" }).response()).status, 502);
  t.match(await daemon.waitForLog({ host: "a.test", status: 502 }), { cause: "out_of_sockets", ended_by: "router" });
  t.match(await daemon.waitForLog("the router is out of descriptors or memory"), { cause: "EMFILE" });
  execFileSync("prlimit", ["--pid", String(pid), "--nofile=1024:"]);
  await daemon.status();
  t.strictSame(await daemon.control.call("troubled", {}), []);
  t.equal((await session.send({ host: "a.test" }).response()).status, 200);
}

async function runsOutOfPorts(t, transport) {
  writeFileSync(PORT_RANGE, "32768 60999");
  const settings = { source_addresses: ["::1", ...SOURCES] };
  const daemon = await startDaemon(t, { transport, settings, certificate: makeCertificate() });
  const [backend, session] = await Promise.all([startRawBackend(t), HTTP2_DOWNSTREAM.connect(daemon)]);
  t.teardown(() => session.close());
  // Nothing listens at the name's IPv6 address, if it has one, and that must not be held against the app.
  await daemon.addRoute("a.test", { ...backend, host: "localhost" });
  const first = transport === "native" ? 20_000 : 21_000;
  writeFileSync(PORT_RANGE, `${first} ${first + 3}`);

  for (let held = 0; held < 4 * SOURCES.length; held++) {
    session.send({ host: "a.test" });
    await (await backend.accept()).readHead();
  }
  t.equal((await session.send({ host: "a.test" }).response()).status, 502);
  t.match(await daemon.waitForLog({ host: "a.test", status: 502 }), { cause: "out_of_sockets", ended_by: "router" });
  t.match(await daemon.waitForLog("the router is out of local ports"), { cause: /^EADDR/ });
  await daemon.status();
  const { stdout } = await daemon.run("explain", "http://a.test", "--json");
  t.match(JSON.parse(stdout).endpoints, [{ state: "serving", rests_until: null }]);
}

if (process.argv.includes(ALONE)) {
  if (Object.keys(networkInterfaces()).length > 0) throw new Error(`${ALONE} needs a new network namespace`);
  execFileSync("ip", ["link", "set", "lo", "up"]);
  eachTransport(t, runsOutOfPorts);
} else {
  t.jobs = 3;
  t.test("a source is of the backend's family, and can reach it", async (t) => {
    const sources = ["10.0.0.2", "fd00::2", "127.0.0.2", "::1"];
    t.strictSame(
      ["10.0.0.9", "fd00::9", "127.0.0.1", "::1", "unix:/a.sock"].map((ip) => sourcesFor(ip, sources)),
      [["10.0.0.2"], ["fd00::2"], ["10.0.0.2", "127.0.0.2"], ["fd00::2", "::1"], []],
    );
  });
  eachTransport(t, comesFromEachSource);
  eachTransport(t, runsOutOfDescriptors);
  const skip = spawnSync("unshare", ["-rn", "ip", "link"]).status !== 0 && "needs ip, and network namespaces";
  t.spawn("unshare", ["-rn", process.execPath, import.meta.filename, ALONE], { skip }, "out of ports");
}
