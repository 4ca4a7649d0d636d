// Limits between the router's own processes, which take too long to reach for an ordinary test.
import assert from "node:assert/strict";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { progress } from "../../bench/harness/progress.js";
import { figure } from "../../bench/harness/report.js";
import { eventually, freeze, request, startApp, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { closedPort } from "../../testkit/backends.js";
import { copyInstallation, routesOf } from "../../testkit/operator.js";
import { rewrite } from "../../testkit/reloading.js";
import { Scope } from "../../testkit/scope.js";
import { assertSays, IN_TIME } from "../../testkit/limits/edge.js";
import { listOf, many } from "../../testkit/many.js";

const EARLIEST = 0.95;
/** A command's own start is in its time, and so is that of a new master. */
const LATEST_MS = 5000;
const [RELOAD_MS, IDLE_MS, NEW_MASTER_MS] = [10_000, 10_000, 60_000];
const [FAILURES_KEPT, DOWN_KEPT] = [1000, 10_000];
const GET = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";

/** @typedef {(start: (options?: object) => Promise<import("../../testkit/daemon.js").Daemon>, scope: Scope) => Promise<string>} Case */

/** @type {(time: number, wait: () => Promise<string>) => Promise<string>} */
async function taking(time, wait) {
  const began = performance.now();
  const said = await wait();
  const took = performance.now() - began;
  assert.ok(took >= time * EARLIEST && took <= time + LATEST_MS, `it came after ${figure(took)} ms`);
  return `after ${figure(took / 1000)} s: ${said}`;
}

const refusalOf = (call) =>
  call.then(
    () => "no refusal",
    ({ message }) => message.split("\n")[0],
  );
const upgrade = (daemon) => daemon.control.call("upgrade", {});

/** @type {Record<string, Case>} */
const SILENCES = {
  async "a reload waits 10 s for a worker"(start) {
    const daemon = await start();
    const [{ pid }] = (await daemon.status()).workers;
    const reload = () => refusalOf(daemon.control.call("reload", {}));
    await freeze(pid);
    const [inTime] = await Promise.all([reload(), delay(RELOAD_MS * IN_TIME).then(() => process.kill(pid, "SIGCONT"))]);
    assertSays(inTime, "no refusal");
    await freeze(pid);
    const said = await taking(RELOAD_MS, reload).finally(() => process.kill(pid, "SIGCONT"));
    assertSays(said, `no answer from worker ${pid}`);
    return said;
  },

  async "an old worker keeps an idle connection for 10 s"(start, scope) {
    const daemon = await start();
    await daemon.addRoute("a.test", await startApp(scope));
    const ask = (wire) => wire.write(GET).then(() => wire.readMessage());
    const [used, idle] = await Promise.all([daemon.connect(), daemon.connect()]);
    await Promise.all([ask(used), ask(idle)]);
    await upgrade(daemon);
    const closing = taking(IDLE_MS, () => idle.ended().then(() => "closed"));
    const [said, last] = await Promise.all([closing, delay(IDLE_MS * IN_TIME).then(() => ask(used))]);
    assert.deepEqual([last.status, last.fields.get("connection")], [200, "close"]);
    return said;
  },

  async "an upgrade waits 60 s for a new master"(start) {
    const { program, edit } = copyInstallation({ hasAddon: true });
    const daemon = await start({ program });
    const stall = (ms) => `Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ${ms});\n`;
    edit("dist/cli/master-process.js", (code) => stall(NEW_MASTER_MS * IN_TIME) + code);
    await upgrade(daemon);
    edit("dist/cli/master-process.js", (code) => stall(Infinity) + code);
    const said = await taking(NEW_MASTER_MS, () => refusalOf(upgrade(daemon)));
    assertSays(said, "60 s");
    assert.equal((await request(daemon.port, { host: "a.test" })).status, 404);
    return said;
  },
};

/** @type {Record<string, Case>} */
const BEQUESTS = {
  async "the next master gets 1,000 failures"(start, scope) {
    const daemon = await start();
    const hosts = listOf(101, (index) => `${index}.test`);
    const nowhere = closedPort(scope);
    const history = async () => (await daemon.run("tail", "--since", "1h", "--json")).stdout.trim().split("\n");
    // A worker passes on only so many failures at a time, and the master keeps only so many of one route.
    for (const host of hosts) {
      await daemon.addRoute(host, nowhere);
      await many(10, () => request(daemon.port, { host }), 10);
      await daemon.status();
    }
    const before = await history();
    assert.ok(before.length > FAILURES_KEPT, `the history has only ${before.length}`);
    await upgrade(daemon);
    assert.deepEqual(await history(), before.slice(-FAILURES_KEPT));
    return `the latest ${figure(FAILURES_KEPT)} of ${figure(before.length)}`;
  },

  async "the next master gets 10,000 addresses that are down"(start) {
    const directory = temporaryDirectory();
    const targets = listOf(DOWN_KEPT + 1, (index) => `unix:${join(directory, String(index))}`);
    const settings = { routes: [{ uri: "a.test", targets }], health_checks: { interval: "1s", failures: 1 } };
    const daemon = await start({ settings });
    const countDown = async () => (await routesOf(daemon))["a.test"].filter(({ down }) => down).length;
    await eventually(() => delay(1000).then(async () => (await countDown()) > DOWN_KEPT), "all to fail", 120_000);
    // Or the next master would soon find the last one down by itself.
    rewrite(daemon, { ...settings, health_checks: { interval: "1h", failures: 100 } });
    await upgrade(daemon);
    assert.equal(await countDown(), DOWN_KEPT);
    return `${figure(DOWN_KEPT)} of ${figure(targets.length)}`;
  },
};

export const PROCESS_LIMITS = { silences: SILENCES, bequests: BEQUESTS };

/**
 * @param {Record<string, Case>[]} groups
 * @param {string[]} transports only the first is used, since none of this is a transport's
 * @param {import("../options.js").Options["size"]} size a tiny run tries the first of each group
 * @returns {Promise<Omit<import("../checks.js").Outcome, "versions">>}
 */
export async function runProcessLimits(groups, [transport], size) {
  const [rows, errors] = [[], []];
  const cases = groups.flatMap((group) => Object.entries(group).slice(0, size === "tiny" ? 1 : undefined));
  for (const [name, attempt] of cases) {
    progress(name);
    try {
      const said = await Scope.use((scope) => attempt((more) => startDaemon(scope, { transport, ...more }), scope));
      rows.push([name, said]);
    } catch (error) {
      errors.push(`${name}: ${error.message.split("\n")[0]}`);
    }
  }
  const table = { title: "Between the router's processes", rows: [["Limit", "Past it"], ...rows] };
  return { tables: [table], notes: [], errors, data: rows };
}
