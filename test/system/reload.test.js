import { execFileSync } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, readdirSync, readFileSync, readlinkSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { WebSocket } from "ws";
import {
  eachTransport,
  eventually,
  formatHead,
  freeze,
  isAlive,
  makeCertificate,
  request,
  spawnCommand,
  startApp,
  startDaemon,
  temporaryDirectory,
  within,
} from "../../testkit/index.js";
import { HTTP2_DOWNSTREAM } from "../../testkit/http2-client.js";
import { pidsOf, routesOf, startTraffic } from "../../testkit/operator.js";
import { filesOf, reloadWith, rewrite } from "../../testkit/reloading.js";
import { SPDY_DOWNSTREAM } from "../../testkit/spdy-client.js";

const GET = formatHead("GET / HTTP/1.1", { Host: "app.test" });
const [first, second] = [makeCertificate(), makeCertificate()];
const [blue, green] = await Promise.all(["blue", "green"].map((name) => startApp(t, { name })));

const to = ({ address }) => [`app.test=${address}`];
const answerOf = async (daemon) => (await request(daemon.port, { host: "app.test" })).body;

async function serves(daemon, { cert }) {
  const { socket } = await daemon.connectTls({ ca: [first.ca, second.ca] });
  return socket.getPeerCertificate().fingerprint256 === new X509Certificate(cert).fingerprint256;
}

function openFiles(pid) {
  return readdirSync(`/proc/${pid}/fd`).flatMap((descriptor) => {
    try {
      return readlinkSync(`/proc/${pid}/fd/${descriptor}`);
    } catch {
      return [];
    }
  });
}

eachTransport(t, async (t, transport) => {
  const folder = temporaryDirectory();
  const [cert, key, log] = ["cert.pem", "key.pem", "access.log"].map((name) => join(folder, name));
  const install = ({ certFile, keyFile }) => [copyFileSync(certFile, cert), copyFileSync(keyFile, key)];
  const base = { transport, workers: 2, tls: { port: 0, cert, key }, access_log: log, routes: to(blue) };
  install(first);
  const daemon = await startDaemon(t, { certificate: first, settings: base });

  t.test("under traffic, no request, connection or line of the log is lost", async (t) => {
    const pids = pidsOf(await daemon.status());
    const kept = [await daemon.connect(), await daemon.connectTls()];
    for (const wire of kept) await wire.write(GET).then(() => wire.readMessage());
    const webSocket = new WebSocket(`wss://127.0.0.1:${daemon.tlsPort}`, {
      ca: first.ca,
      servername: "localhost",
      headers: { Host: "app.test" },
    });
    await within(once(webSocket, "open"), "a WebSocket");
    const sessions = await Promise.all(
      [HTTP2_DOWNSTREAM, SPDY_DOWNSTREAM].map((downstream) => downstream.connect(daemon)),
    );
    const answerOn = async (session) => (await session.send({ host: "app.test" }).response()).body;
    for (const session of sessions) t.equal(await answerOn(session), "blue");
    const traffic = startTraffic(t, daemon, "app.test", 2);

    install(second);
    const rotated = [green, blue, green].map((app, index) => ({ app, file: `${log}.${index}` }));
    for (const { app, file } of rotated) {
      await traffic.flowing();
      renameSync(log, file);
      t.strictSame(await reloadWith(daemon, { ...base, routes: to(app) }), {
        changed: ["routes"],
        needs_restart: [],
        warnings: [],
      });
      t.equal(await answerOf(daemon), app.name, "it holds as soon as the reload returns");
    }
    const outcomes = await traffic.stop();
    t.strictSame(Object.keys(outcomes), ["200"]);
    t.ok(await serves(daemon, second), "a certificate renewed in place is served");
    for (const wire of kept) t.equal((await wire.write(GET).then(() => wire.readMessage())).body, "green");
    for (const session of sessions) t.equal(await answerOn(session), "green");
    for (const session of sessions) session.close();
    webSocket.send("still here");
    t.equal(String(await within(once(webSocket, "message"), "an echo").then(([data]) => data)), "still here");
    webSocket.close();
    t.strictSame(pidsOf(await daemon.status()), pids);

    const linesOf = (file) =>
      readFileSync(file, "utf8")
        .split("\n")
        .slice(0, -1)
        .map((line) => JSON.parse(line));
    const lines = () => [...rotated.map(({ file }) => file), log].flatMap(linesOf);
    const expected = outcomes[200] + rotated.length + 2 * (kept.length + sessions.length) + 1;
    await eventually(
      () => lines().length >= expected,
      () => `${expected} lines, of which there are ${lines().length}`,
    );
    t.equal(new Set(lines().map((line) => line.request_id)).size, expected);
    t.equal(lines().length, expected, "each once");
    t.match(
      linesOf(log).filter(({ msg }) => msg === "tunnel"),
      [{ status: 101 }],
      "the WebSocket's line is in the new file",
    );
    await eventually(
      () => !pids.flatMap(openFiles).some((file) => file.startsWith(`${log}.`)),
      "the old files to be closed",
    );
  });

  t.test("a bad file changes nothing, and says why", async (t) => {
    const pipe = join(folder, "pipe");
    execFileSync("mkfifo", [pipe]);
    const cases = [
      [{ timeouts: { conect: "1s" } }, /Did you mean timeouts.connect/],
      [{ tls: { port: 0, cert: first.certFile, key: second.keyFile } }, /does not match/],
      [{ tls: { port: 0, cert: pipe } }, /is a pipe/],
      [{ backend_tls: { ca: join(folder, "absent") } }, /there is no such file/],
      [{ access_log: join(folder, "absent", "log") }, /cannot open the access log/],
    ];
    for (const [settings, message] of cases)
      await t.rejects(reloadWith(daemon, { ...base, ...settings }), { status: 2, message });
    const reload = () => daemon.control.call("reload", {});
    writeFileSync(daemon.configFile, "");
    await t.rejects(reload(), { message: /has become empty/ });
    rmSync(daemon.configFile);
    await t.rejects(reload(), { message: /no such file/ });
    t.strictSame([await answerOf(daemon), await serves(daemon, second)], ["green", true]);
  });

  t.test("if a worker refuses, all go back", async (t) => {
    // Only the master finds its own pid among its threads, so only it can open this path.
    const { master } = await daemon.status();
    const access_log = `/proc/self/task/${master.pid}/root${log}`;
    const settings = { ...base, tls: { port: 0, ...filesOf(first) }, access_log };
    await t.rejects(reloadWith(daemon, settings), { status: 1, message: /a worker cannot apply the settings: ENOENT/ });
    t.strictSame([await answerOf(daemon), await serves(daemon, second)], ["green", true]);
  });
});

t.test("as an operator uses it", async (t) => {
  const base = { tls: { port: 0, ...filesOf(first) }, routes: to(blue) };
  const daemon = await startDaemon(t, { certificate: first, settings: base });
  const onSignal = (line) => {
    const from = daemon.logs.length;
    daemon.signal("SIGHUP");
    return daemon.waitForLog(line, { from });
  };

  t.test("the command names what changed, and what needs a restart", async (t) => {
    await daemon.addRoute("added.test", blue);
    const { listeners } = await daemon.status();
    const status = { user: "ops", password: "hunter2" };
    rewrite(daemon, { tls: { ...base.tls, port: 1, redirect: true }, workers: 3, route_ttl: "9s", status });
    t.has(await daemon.runProgram("reload"), {
      code: 0,
      stdout: "Reloaded. Changed: tls.redirect, status.user, status.password, routes\n",
      stderr: "router2g: warning: not applied until a restart: workers, route_ttl, bus.announce_interval, tls.port\n",
    });
    t.match(await daemon.status(), { listeners, workers: { length: 1 } });
    t.strictSame(Object.keys(await routesOf(daemon)), ["added.test"]);
    const { fields } = await request(daemon.port, { host: "added.test" });
    t.equal(fields.get("location"), `https://added.test:${daemon.tlsPort}/`, "the port that is really bound");
    t.equal((await request(daemon.statusPort, { target: "/routes" })).status, 401);
    t.has(
      await daemon.control.call("reload", {}),
      { changed: { length: 0 }, needs_restart: { length: 4 } },
      "and again",
    );
    t.notMatch(daemon.stdout, "hunter2");

    writeFileSync(daemon.configFile, "port: [");
    t.match(await daemon.run("reload"), { code: 2, stdout: /^$/, stderr: /^router2g: .*router2g\.json:1: .*\n.*\n$/ });
  });

  t.test("SIGHUP reports in the log", async (t) => {
    t.match(await onSignal("the reload failed"), { level: 50, cause: /router2g\.json:1/ });
    rewrite(daemon, base);
    t.has(await onSignal("reloaded"), { certificates: 1 });
    t.equal(await answerOf(daemon), "blue");
  });

  t.test("reloads take turns, and each reads the file as it was asked or later", async (t) => {
    const [{ pid }] = (await daemon.status()).workers;
    const marker = join(daemon.directory, "opened.log");
    await freeze(pid);
    const held = reloadWith(daemon, { ...base, access_log: marker });
    await eventually(() => readdirSync(daemon.directory).includes("opened.log"), "the first to read the file");
    const later = [1, 2].map(() => reloadWith(daemon, { ...base, access_log: marker, routes: to(green) }));
    await routesOf(daemon);
    process.kill(pid, "SIGCONT");
    t.strictSame((await held).changed, ["access_log"]);
    t.strictSame([...new Set((await Promise.all(later)).flatMap(({ changed }) => changed))], ["routes"]);
    t.equal(await answerOf(daemon), "green");
  });

  t.test("a replacement master runs by the last reload, and can reload", async (t) => {
    await reloadWith(daemon, {
      tls: { port: 0, ...filesOf(second), ticket_rotation: "100ms" },
      routes: to(green),
      log_level: "debug",
    });
    await daemon.waitForLog("rotated the ticket keys");
    writeFileSync(daemon.configFile, "port: [");
    const { master, workers } = await daemon.status();
    const from = daemon.logs.length;
    process.kill(master.pid, "SIGKILL");
    await daemon.waitForLog("the master died", { from });
    await onSignal("the reload failed");
    await eventually(() => !workers.some(({ pid }) => isAlive(pid)), "the old worker to go");
    t.strictSame([await answerOf(daemon), await serves(daemon, second)], ["green", true]);
    t.strictSame((await reloadWith(daemon, base)).needs_restart, []);
    t.strictSame([await answerOf(daemon), await serves(daemon, first)], ["blue", true]);
  });

  t.test("register takes a protocol", async (t) => {
    const flags = ["--port", blue.port, "--protocol", "http2", "--state-dir", daemon.stateDir];
    const program = spawnCommand(["register", "leased.test", ...flags]);
    t.teardown(() => program.close());
    await program.waitForOutput(/registered/);
    await reloadWith(daemon, base);
    t.has((await routesOf(daemon))["leased.test"], [{ protocol: "http2", source: "lease" }], "which a reload keeps");
  });

  t.test("route add takes TLS and a protocol, and replaces them", async (t) => {
    const manner = async () =>
      (await routesOf(daemon))["grpc.test"].map(({ tls, protocol, server_cert_domain_san: name }) => [
        tls,
        protocol,
        name,
      ]);
    await daemon.run(
      "route",
      "add",
      "grpc.test",
      `https://${blue.address}`,
      "--protocol",
      "http2",
      "--server-name",
      "b.test",
    );
    t.strictSame(await manner(), [[true, "http2", "b.test"]]);
    await daemon.addRoute("grpc.test", blue);
    t.strictSame(await manner(), [[false, "http1", undefined]]);
  });
});
