import { once } from "node:events";
import { statSync } from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import t from "tap";
import { freeze, request, startApp, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { routesOf, untilAnswers } from "../../testkit/operator.js";

const app = await startApp(t);
const target = { host: app.host, port: app.port };
const permissions = (path) => ({ mode: statSync(path).mode & 0o777, gid: statSync(path).gid });

t.test("a running router", async (t) => {
  const daemon = await startDaemon(t, { settings: { workers: 2 }, args: ["--route", `fixed.test=${app.address}`] });
  const { control } = daemon;
  const socket = join(daemon.stateDir, "control.sock");
  const get = async (host) => (await request(daemon.port, { host })).status;

  await t.test("is its owner's alone", async (t) => {
    t.strictSame([permissions(daemon.stateDir).mode, permissions(socket).mode], [0o700, 0o600]);
  });

  await t.test("tells its status", async (t) => {
    const wire = await daemon.connect();
    wire.write("GET / HTTP/1.1\r\nHost: fixed.test\r\n\r\n");
    await wire.readMessage();
    const status = await daemon.status();
    t.match(status, { version: String, bus: "none", routes: 1, keeper: { pid: daemon.pid }, master: { pid: Number } });
    t.strictSame(status.listeners, daemon.listeners);
    t.strictSame(status.workers.map(({ connections }) => connections).sort(), [0, 1]);
    wire.close();
  });

  await t.test("routes by a change as soon as the command returns", async (t) => {
    for (let round = 0; round < 20; round++) {
      await daemon.addRoute("a.test", round % 2 ? `localhost:${app.port}` : app);
      t.equal(await get("a.test"), 200);
      await daemon.removeRoute("A.test/");
      t.equal(await get("a.test"), 404);
    }
  });

  await t.test("removes only what was added, and says who holds the rest", async (t) => {
    t.match(await control.call("route-add", { uri: "fixed.test", target }), { added: true });
    t.match(await control.call("route-add", { uri: "fixed.test", target }), { added: false });
    await t.rejects(daemon.removeRoute("fixed.test", "127.0.0.1:1"), /no route/);
    t.strictSame((await control.call("route-remove", { uri: "fixed.test", target })).removed, [app.address]);
    t.equal(await get("fixed.test"), 200);
    t.match(await daemon.run("route", "remove", "fixed.test"), { code: 1, stderr: /comes from the configuration/ });
  });

  await t.test("keeps a lease until it is given back or lapses", async (t) => {
    const announcement = { ...target, uris: ["leased.test"] };
    t.strictSame(await control.call("register", { announcement }), { ttl_ms: 120_000, heartbeat_ms: 20_000 });
    t.equal(await get("leased.test"), 200);
    await control.call("unregister", { announcement });
    t.equal(await get("leased.test"), 404);
    const brief = { ...announcement, stale_threshold_in_seconds: 1 };
    t.strictSame(await control.call("register", { announcement: brief }), { ttl_ms: 1000, heartbeat_ms: 333 });
    await untilAnswers(daemon, "leased.test", 503);
  });

  await t.test("answers a bad request with an error, and carries on", async (t) => {
    const cases = [
      ["nonsense\n", /not a request/],
      ["", /not a request/],
      ['{"protocol":99,"command":"stop"}\n', /different releases/],
      ['{"protocol":1,"command":"dance"}\n', /does not know this command/],
      ['{"protocol":1,"command":"route-add","uri":"a.test"}\n', /port/],
      ['{"protocol":1,"command":"register","announcement":7}\n', /not a JSON object/],
      ["x".repeat(5 * 1024 * 1024), /over the limit/],
    ];
    for (const [line, error] of cases) t.match(JSON.parse(await text(net.connect(socket).end(line))), { error });
    for (const command of ["routes", "status"]) {
      const hasty = net.connect(socket);
      await once(hasty.end(`{"protocol":1,"command":"${command}"}\n`), "finish");
      hasty.destroy();
    }
    t.equal((await daemon.status()).routes, 1);
    t.notMatch(daemon.stdout, /died/);
  });

  await t.test("does not hang on a frozen worker, which catches up later", async (t) => {
    const [frozen, other] = (await daemon.status()).workers;
    await freeze(frozen.pid);
    await daemon.addRoute("kept.test", app);
    process.kill(frozen.pid, "SIGCONT");
    await daemon.status();
    await freeze(other.pid);
    t.equal(await get("kept.test"), 200);
  });

  await t.test("has an added route on disk by the time the command returns", async (t) => {
    await daemon.close();
    t.match(await daemon.run("status"), { code: 1, stderr: `no router is running: looked in ${daemon.stateDir}` });
    const next = await startDaemon(t, { stateDir: daemon.stateDir });
    t.strictSame(Object.keys(await routesOf(next)), ["kept.test"]);
  });
});

t.test("a group can be let in, and the state directory may lie deeper than a socket's path can reach", async (t) => {
  const gid = process.getuid() === 0 ? 4242 : process.getgid();
  const stateDir = join(temporaryDirectory(), "a deep é".repeat(20));
  const daemon = await startDaemon(t, { stateDir, settings: { control_group: String(gid) } });
  t.strictSame(permissions(stateDir), { mode: 0o710, gid });
  t.strictSame(permissions(join(stateDir, "control.sock")), { mode: 0o660, gid });
  t.equal((await daemon.status()).keeper.pid, daemon.pid);
  t.match(await daemon.run("stop"), { code: 0 });
});
