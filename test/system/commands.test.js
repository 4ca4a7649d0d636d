import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import t from "tap";
import { VERSION } from "#lib/version";
import {
  closedPort,
  isAlive,
  request,
  runCommand,
  spawnCommand,
  startApp,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";
import { reloadWith } from "../../testkit/reloading.js";
import { callCommand } from "../../testkit/command.js";

t.test("commands against a running router", async (t) => {
  const [one, two] = await Promise.all(["one", "two"].map((name) => startApp(t, { name })));
  const daemon = await startDaemon(t, { args: ["--route", `flag.test=${one.address}`] });
  const json = async (...args) => JSON.parse((await daemon.run(...args)).stdout);
  const get = (host, target) => request(daemon.port, { host, target });

  await t.test("status is JSON, with or without --json", async (t) => {
    const shape = {
      version: VERSION,
      transport: /^(native|portable)$/,
      bus: "none",
      routes: 1,
      master: { pid: Number },
      workers: [{ pid: Number, connections: 0, tunnels: 0 }],
    };
    t.match(await json("status"), shape);
    t.match(await json("status", "--json"), shape);
  });

  await t.test("route add, routes and route remove", async (t) => {
    t.has(await daemon.runProgram("route", "add", "http://App.test/api/", `http://${one.address}`), {
      code: 0,
      stdout: `Added app.test/api -> ${one.address}\n`,
    });
    t.equal(String((await get("app.test", "/api/x")).body), "one");
    t.has(await json("route", "add", "app.test/api", one.address, "--json"), { added: false });
    await daemon.addRoute("app.test/api", two);

    const served = await request(daemon.statusPort, { host: "localhost", target: "/routes" });
    const listed = JSON.parse((await daemon.runProgram("routes")).stdout);
    t.same(listed, JSON.parse(served.body));
    t.same(listed["app.test/api"].map(({ address }) => address).sort(), [one.address, two.address].sort());

    t.has(await json("route", "remove", "app.test/api", one.address, "--json"), { removed: [one.address] });
    t.equal(String((await get("app.test", "/api")).body), "two");
    t.match(await daemon.run("route", "remove", "app.test/api"), { code: 0, stdout: two.address });
    t.equal((await get("app.test", "/api")).status, 404);
    t.match(await daemon.runProgram("route", "remove", "app.test/api"), {
      code: 1,
      stdout: /^$/,
      stderr: /app.test\/api/,
    });
  });

  await t.test("route add warns of a dead port, and tries no forbidden address", async (t) => {
    const add = (target) => daemon.run("route", "add", "new.test", target, "--json");
    const [live, ...dead] = await Promise.all(
      [one.address, closedPort(t).address, `unix:${daemon.directory}/absent.sock`].map(add),
    );
    t.strictSame([live.code, live.stderr], [0, ""]);
    for (const { code, stdout, stderr } of dead) {
      t.equal(code, 0);
      t.match(stderr, /warning: \S+ takes no connections \((ECONNREFUSED|ENOENT)\)/);
      t.match(JSON.parse(stdout), { added: true, warning: /takes no connections/ });
    }
    await daemon.control.call("route-remove", { uri: "new.test" });

    const peers = [];
    const server = createServer((socket) => (peers.push(socket.remotePort), socket.destroy())).listen(0, "127.0.0.1");
    t.teardown(() => server.close());
    await once(server, "listening");
    const { port } = server.address();
    await reloadWith(daemon, { forbidden_backends: ["127.0.0.0/8", "::1"] });
    for (const result of await Promise.all([`127.0.0.1:${port}`, `localhost:${port}`].map(add))) {
      t.match(result, { code: 2, stderr: /forbidden_backends/ });
    }
    // Connections are accepted in order, so any from the router would come before this one.
    const own = connect(port, "127.0.0.1").resume();
    await once(own, "close");
    t.equal(peers.length, 1);
    await reloadWith(daemon, {});
  });

  await t.test("the router's own file leads a command to it", async (t) => {
    const file = join(daemon.directory, "other.yml");
    writeFileSync(file, "state_dir: state\n");
    t.equal((await callCommand(["status", "--config", file])).code, 0);
  });

  await t.test("stop returns when every process has gone", async (t) => {
    const { master, workers } = await daemon.status();
    t.has(await daemon.runProgram("stop"), { code: 0, stderr: "" });
    t.same(
      [master, ...workers].filter(({ pid }) => isAlive(pid)),
      [],
    );
    t.equal((await daemon.exited()).code, 0);
  });
});

t.test("a router set up by variables alone is found in the user's state directory", async (t) => {
  const app = await startApp(t);
  const home = { XDG_STATE_HOME: temporaryDirectory() };
  const env = {
    ...home,
    ROUTER2G_BIND: "127.0.0.1",
    ROUTER2G_PORT: "0",
    ROUTER2G_STATUS_PORT: "0",
    ROUTER2G_WORKERS: "1",
    ROUTER2G_ROUTES: `a.test=${app.address}`,
    ROUTER2G_ATTEMPT: "1",
  };
  const router = spawnCommand(["start"], { env });
  t.teardown(() => router.close());
  const { listeners } = await router.waitForLog("ready");
  t.equal((await request(listeners.http.port, { host: "a.test" })).status, 200);
  t.ok(await router.waitForOutput(/did you mean ROUTER2G_ATTEMPTS\?/));
  t.equal(JSON.parse((await runCommand(["status"], { env: home })).stdout).keeper.pid, router.pid);
});
