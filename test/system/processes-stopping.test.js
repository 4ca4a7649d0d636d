import { execFileSync } from "node:child_process";
import { constants, openSync, readdirSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  eachTransport,
  eventually,
  freeze,
  isAlive,
  request,
  spawnDaemon,
  startDaemon,
  startRawBackend,
  temporaryDirectory,
} from "../../testkit/index.js";
import { health, pidsOf, untilRefused } from "../../testkit/operator.js";

/** A router with one request that its backend has not answered. */
async function startBusy(t, { args = [], ...options } = {}) {
  const backend = await startRawBackend(t);
  const daemon = await startDaemon(t, { ...options, args: ["--route", `a.test=${backend.address}`, ...args] });
  const pids = pidsOf(await daemon.status());
  const client = await daemon.connect();
  client.write("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
  const upstream = await backend.accept();
  await upstream.readMessage();
  async function finish() {
    upstream.respond(200, {}, "done");
    const response = await client.readMessage();
    client.close();
    return response.body;
  }
  return { daemon, pids, client, finish };
}

t.jobs = 3;

eachTransport(t, async (t, transport) => {
  const { daemon, pids, finish } = await startBusy(t, { transport, settings: { workers: 2 } });
  daemon.signal("SIGTERM");
  await untilRefused(daemon.port);
  t.match(await health(daemon), { status: 503, body: "draining\n" });
  t.equal(await finish(), "done", "SIGTERM lets a request finish");
  t.match(await daemon.exited(), { code: 0, stderr: /^$/ });
  t.match(daemon.logs.slice(-2), [{ msg: "request", status: 200 }, { msg: "stopped" }]);
  t.strictSame(pids.filter(isAlive), []);
  t.strictSame(readdirSync(daemon.stateDir, { recursive: true }), ["lock", "table.jsonl"]);
});

t.test("a signal to the whole group is the keeper's alone", async (t) => {
  const rounds = { SIGINT: { SIGHUP: "reloaded", SIGUSR2: "upgraded" }, SIGUSR1: {} };
  for (const [signal, earlier] of Object.entries(rounds)) {
    const { daemon, finish } = await startBusy(t);
    for (const [other, line] of Object.entries(earlier)) {
      process.kill(-daemon.pid, other);
      await daemon.waitForLog(line);
    }
    process.kill(-daemon.pid, signal);
    await untilRefused(daemon.port);
    t.equal(await finish(), "done");
    t.match(await daemon.exited(), { code: 0, stderr: /^$/, stdout: /^(?![^]*died)/ }, "no death, and no debugger");
  }
});

t.test("health fails for --drain-wait while serving goes on; a second signal ends it", async (t) => {
  const { daemon, pids, client } = await startBusy(t, { args: ["--drain-wait", "1h"] });
  daemon.signal("SIGTERM");
  await eventually(async () => (await health(daemon)).status === 503, "health to fail");
  t.equal((await request(daemon.port, { host: "unknown.test" })).status, 404);
  t.match(await daemon.stop(), { code: 0 });
  await client.ended();
  await eventually(() => !pids.some(isAlive), "every process to end");
});

t.test("SIGUSR1 may be repeated, as BOSH's drain script does; another signal still ends the drain", async (t) => {
  const { daemon, client } = await startBusy(t, { args: ["--drain-wait", "1h"] });
  for (let times = 0; times < 3; times++) {
    daemon.signal("SIGUSR1");
    // It passes through the keeper after the signal.
    await daemon.control.call("ports", { action: "shut-status" });
  }
  t.equal((await request(daemon.port, { host: "unknown.test" })).status, 404);
  daemon.signal("SIGTERM");
  t.match(await daemon.exited(), { code: 0 });
  await client.ended();
  t.match(
    daemon.logs.filter(({ msg }) => msg === "stopping at once"),
    [{ signal: "SIGTERM" }],
  );
  t.match(
    daemon.logs.find(({ host }) => host === "a.test"),
    { status: 499, cause: "router_stopped" },
  );
});

t.test("--drain-timeout ends what is left, even a frozen worker or master", async (t) => {
  for (const frozen of [2, 1]) {
    const { daemon, pids } = await startBusy(t, { args: ["--drain-timeout", "200ms"] });
    await freeze(pids[frozen]);
    t.match(await daemon.stop(), { code: 0, stdout: /drain timeout has passed/ });
    await eventually(() => !pids.some(isAlive), "every process to end");
  }
});

t.test("a frozen worker whose master has died does not hold up the exit", async (t) => {
  const { daemon, pids } = await startBusy(t, { args: ["--drain-wait", "200ms", "--drain-timeout", "200ms"] });
  await freeze(pids[2]);
  daemon.signal("SIGTERM");
  await daemon.waitForLog("stopping");
  process.kill(pids[1], "SIGKILL");
  t.match(await daemon.exited(), { code: 0 });
  await eventually(() => !pids.some(isAlive), "every process to end");
});

t.test("workers drain even if their master dies meanwhile", async (t) => {
  const { daemon, pids, finish } = await startBusy(t, { args: ["--drain-wait", "300ms"] });
  daemon.signal("SIGTERM");
  await daemon.waitForLog("stopping");
  process.kill(pids[1], "SIGKILL");
  await untilRefused(daemon.port);
  t.equal(await finish(), "done");
  t.match(await daemon.exited(), { code: 0 });
});

t.test("`stop` returns when the router is gone", async (t) => {
  const { daemon, pids, finish } = await startBusy(t);
  const stopping = daemon.run("stop").then(({ code }) => ({ code, left: pids.slice(1).filter(isAlive) }));
  await untilRefused(daemon.port);
  t.equal(await Promise.race([stopping, finish()]), "done");
  t.strictSame(await stopping, { code: 0, left: [] });
  t.match(await daemon.exited(), { code: 0 });
});

t.test("a log that nobody reads holds up neither traffic nor the exit", async (t) => {
  const pipe = join(temporaryDirectory(), "pipe");
  execFileSync("mkfifo", [pipe]);
  openSync(pipe, constants.O_RDONLY | constants.O_NONBLOCK);
  const daemon = spawnDaemon(t, { stdout: openSync(pipe, "w") });
  const { listeners } = await eventually(() => daemon.status().catch(() => null), "the router");
  const target = `/${"x".repeat(8000)}`;
  const statuses = new Set();
  await eventually(async () => {
    for (let i = 0; i < 100; i++) statuses.add((await request(listeners.http.port, { target, host: "a.test" })).status);
    return daemon.logs.some(({ cause, dropped }) => cause === "slow reader" && dropped > 0);
  }, "lines to be dropped");
  t.strictSame([...statuses], [404]);
  t.equal((await daemon.status()).workers.length, 1);
  t.match(await daemon.stop(), { code: 0 });
});
