import { readdirSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { allTalk, openChatter } from "../../testkit/load/chatter.js";
import {
  eventually,
  freeze,
  isAlive,
  request,
  startApp,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";
import { parseMetrics } from "../../testkit/metrics.js";
import { copyInstallation, pidsOf, routesOf } from "../../testkit/operator.js";
import { reloadWith } from "../../testkit/reloading.js";

const MASTER = "dist/bundles/master.cjs";
const app = await startApp(t);
const args = ["--route", `a.test=${app.address}`];
const settings = { access_log: "off" };
t.jobs = 2;

t.test("new code that cannot start changes nothing, and the command says why", async (t) => {
  const { program, edit } = copyInstallation({ hasAddon: true });
  const daemon = await startDaemon(t, { program, args, settings });
  const before = pidsOf(await daemon.status());
  const chatter = await openChatter(t, daemon, "a.test");
  const breakages = [
    [MASTER, (code) => `${code}\n)`, /the new master exited with status 1 \(SyntaxError: /],
    ["dist/bundles/worker.cjs", (code) => `require("./missing.js");\n${code}`, /a worker exited .*missing\.js/],
    [MASTER, (code) => code.replace(/KEEPER_PROTOCOL=\s*\d+/, "KEEPER_PROTOCOL = 0"), /Restart the router/],
  ];
  for (const [file, spoil, why] of breakages) {
    let original;
    edit(file, (code) => spoil((original = code)));
    const { code, stderr } = await daemon.run("upgrade");
    t.equal(code, 1, file);
    t.match(stderr, why);
    t.match(stderr, "the old code goes on serving");
    edit(file, () => original);
  }
  writeFileSync(daemon.configFile, '{"router2g": 1, "worker": 2}');
  t.match(await daemon.runProgram("upgrade"), { code: 2, stderr: /worker/ });

  t.strictSame(pidsOf(await daemon.status()), before);
  await allTalk([chatter]);
  t.equal(daemon.logs.filter(({ msg }) => msg === "the upgrade failed").length, 4);
  const metrics = parseMetrics(String((await request(daemon.statusPort, { target: "/metrics" })).body));
  t.has(metrics, { 'events_total{event="upgrade_failed"}': 4, 'events_total{event="upgrade"}': 0 });
  t.has(await reloadWith(daemon, { ...settings, port: 1, warmup: "1s" }), { changed: ["warmup"] }, "it still reloads");
});

t.test("a release behind a link is found when the link has moved", async (t) => {
  const [first, second] = [copyInstallation({ hasAddon: true }), copyInstallation({ hasAddon: true })];
  second.setVersion("99.0.0");
  const current = join(temporaryDirectory(), "current");
  symlinkSync(first.root, current);
  const daemon = await startDaemon(t, { program: join(current, "bin", "router2g"), args, settings });
  const { version } = await daemon.status();
  symlinkSync(second.root, `${current}.new`);
  renameSync(`${current}.new`, current);
  renameSync(join(first.root, "dist"), join(first.root, "removed"));
  const [upgraded, refused] = await Promise.allSettled([1, 2].map(() => daemon.control.call("upgrade", {})));
  t.has(upgraded.value, { previous_version: version, version: "99.0.0" });
  t.match(refused.reason, { message: /another upgrade is under way/ });

  const from = daemon.logs.length;
  process.kill(upgraded.value.master.pid, "SIGKILL");
  t.has(await daemon.waitForLog("ready", { from }), { version: "99.0.0" }, "a replacement is of the new release");
});

t.test("a router with faults of other kinds", async (t) => {
  const daemon = await startDaemon(t, { settings });
  await daemon.addRoute("added.test", app);

  await t.test("routes outlive an upgrade though their files were spoilt under the router", async (t) => {
    await daemon.control.call("register", { announcement: { host: app.host, port: app.port, uris: ["leased.test"] } });
    writeFileSync(join(daemon.stateDir, "table.jsonl"), "");
    writeFileSync(join(daemon.stateDir, "routes.json"), "{");
    await daemon.control.call("upgrade", {});
    t.strictSame(Object.keys(await routesOf(daemon)).sort(), ["added.test", "leased.test"]);
    t.match(readdirSync(daemon.stateDir).join(), "routes.json.damaged-");
  });

  await t.test("a hung worker is replaced", async (t) => {
    await reloadWith(daemon, { ...settings, hung_worker_time: "2s" });
    const [{ pid }] = (await daemon.status()).workers;
    await freeze(pid);
    const waiting = request(daemon.port, { host: "added.test" });
    await daemon.waitForLog({ msg: "a worker has hung; replacing it", pid });
    t.equal((await waiting).status, 200, "a connection made meanwhile is served");
    await eventually(() => !isAlive(pid), "its end");
    const metrics = parseMetrics(String((await request(daemon.statusPort, { target: "/metrics" })).body));
    t.ok(metrics['events_total{event="worker_hung"}'] >= 1);
  });

  await t.test("a stop during an upgrade ends both generations", async (t) => {
    const from = daemon.logs.length;
    const upgrade = daemon.control.call("upgrade", {}).catch((error) => error);
    await daemon.waitForLog("upgrading", { from });
    t.equal((await daemon.stop()).code, 0);
    t.match(await upgrade, { message: /the router is stopping/ });
  });
});
