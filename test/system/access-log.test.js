import { closeSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  eventually,
  formatHead,
  KB,
  request,
  spawnDaemon,
  startApp,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";

/** Makes about 6 MB of log lines, more than a pipe and the router's own queue hold together. */
async function assertTrafficFlows(t, daemon) {
  const wire = await daemon.connect();
  wire.end(formatHead(`GET /${"t".repeat(2 * KB)} HTTP/1.1`, { Host: "nowhere.test" }).repeat(2500));
  t.equal((await wire.readToEnd()).match(/^HTTP\/1.1 404 /gm).length, 2500);
  await daemon.addRoute("later.test", await startApp(t, { name: "later" }));
  t.equal((await request(daemon.port, { host: "later.test" })).body, "later", "routes still change and are served");
}

t.jobs = 2;

t.test("a stdout that nobody reads blocks no traffic", async (t) => {
  const daemon = await startDaemon(t);
  daemon.child.stdout.pause();
  await assertTrafficFlows(t, daemon);
  daemon.child.stdout.resume();
  const recovered = async () => {
    await request(daemon.port, { host: "recovered.test" });
    return daemon.logs.some(({ host }) => host === "recovered.test");
  };
  t.ok(await eventually(recovered, "the log to resume"));
  t.doesNotThrow(
    () =>
      daemon.stdout
        .trimEnd()
        .split("\n")
        .forEach((line) => JSON.parse(line)),
    "no line is torn",
  );
});

t.test("a stdout that has been closed blocks no traffic", async (t) => {
  const daemon = await startDaemon(t);
  daemon.child.stdout.destroy();
  await assertTrafficFlows(t, daemon);
});

t.test("a full stdout blocks no traffic", async (t) => {
  const stdout = openSync("/dev/full", "w");
  const daemon = spawnDaemon(t, { stdout });
  closeSync(stdout);
  const serving = () =>
    daemon.status().then(
      (status) => status.workers.length > 0 && status,
      () => false,
    );
  daemon.port = (await eventually(serving, "the router to serve")).listeners.http.port;
  await assertTrafficFlows(t, daemon);
});

t.test("a full log file blocks no traffic, and is reported", async (t) => {
  const daemon = await startDaemon(t, { settings: { access_log: "/dev/full" } });
  await assertTrafficFlows(t, daemon);
  t.ok(await daemon.waitForLog(({ level }) => level >= 40));
  t.equal((await daemon.stop()).code, 0);
});

t.test("two workers write whole lines to one file, and lose none at a stop", async (t) => {
  const file = join(temporaryDirectory(), "access.log");
  const daemon = await startDaemon(t, { settings: { workers: 2, access_log: file } });
  const targets = Array.from({ length: 100 }, (_, index) => `/${index}/${"t".repeat(index * 10)}`);
  await Promise.all(targets.map((target) => request(daemon.port, { target })));
  await daemon.stop();
  const lines = readFileSync(file, "utf8").trimEnd().split("\n");
  t.same(lines.map((line) => JSON.parse(line).target).sort(), targets.sort());
  t.notOk(
    daemon.logs.some(({ msg }) => msg === "request"),
    "and none goes to stdout",
  );
});

t.test("off", async (t) => {
  const daemon = await startDaemon(t, { settings: { access_log: "off" } });
  t.equal((await request(daemon.port)).status, 404);
  await daemon.stop();
  t.notOk(daemon.logs.some(({ msg }) => msg === "request"));
});
