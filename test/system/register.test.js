import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import t from "tap";
import { freePort } from "../../scripts/free-port.js";
import {
  closedPort,
  eventually,
  freeze,
  isAlive,
  request,
  spawnCommand,
  startApp,
  startBus,
  startDaemon,
  temporaryDirectory,
  within,
} from "../../testkit/index.js";
import { routesOf } from "../../testkit/operator.js";

/** Holds each response to /slow open until SIGUSR2, and dies of SIGTERM on the spot. */
const APP = `
  const held = [];
  process.on("SIGUSR2", () => held.forEach((response) => response.end("finished")));
  require("http")
    .createServer((request, response) => {
      if (request.url !== "/slow") return response.end();
      held.push(response);
      response.flushHeaders();
    })
    .listen(process.env.PORT, "127.0.0.1", () => console.log("app " + process.pid));
`;

function register(t, ...args) {
  const program = spawnCommand(["register", ...args]);
  t.teardown(() => program.close());
  return program;
}

/** Runs APP under a shell that waits for it, as `npm start` would. */
async function registerApp(t, ...args) {
  const command = ["sh", "-c", '"$0" -e "$1"; true', process.execPath, APP];
  const program = register(t, ...args, "--port", await freePort(), "--", ...command);
  return Object.assign(program, { appPid: Number((await program.waitForOutput(/^app (\d+)$/m))[1]) });
}

function answers(daemon, host, status) {
  return eventually(async () => (await request(daemon.port, { host })).status === status, `${status} for ${host}`);
}

async function beginSlowRequest(daemon, host) {
  const sent = http.get({ host: "127.0.0.1", port: daemon.port, path: "/slow", headers: { host }, agent: false });
  return (await within(once(sent, "response"), "the head of the slow response"))[0];
}

const bus = await startBus(t, { args: ["--user", "me", "--pass", "p@ss"] });
const busUrl = bus.url.replace("//", "//me:p%40ss@");
const daemon = await startDaemon(t, {
  settings: { nats: busUrl, route_ttl: "3s", timeouts: { backend_idle: "100ms" } },
});
const WAYS = { "the control socket": ["--state-dir", daemon.stateDir], "the bus": ["--nats", busUrl] };

for (const [way, flags] of Object.entries(WAYS)) {
  t.test(`over ${way}, routes last only while the app is up`, async (t) => {
    const port = await freePort();
    const program = register(t, "a.test", "b.test", "--port", port, ...flags);
    await program.waitForOutput(/waiting for the app/);
    t.equal((await request(daemon.port, { host: "a.test" })).status, 404);
    const app = await startApp(t, { port });
    for (const host of ["a.test", "b.test"]) await answers(daemon, host, 200);
    await app.close();
    await answers(daemon, "a.test", 404);
    await startApp(t, { port });
    await answers(daemon, "a.test", 200);

    program.signal("SIGTERM");
    const { code, stderr } = await program.exited();
    t.equal(code, 0);
    t.notMatch(stderr, /p@ss|p%40ss/);
    await answers(daemon, "b.test", 404);
  });

  t.test(`over ${way}, it sets the app's weight, balancing and health path`, async (t) => {
    const { port } = await startApp(t);
    const options = ["--weight", "3", "--balancing", "hash:cookie:sid", "--health-path", "/up"];
    register(t, `w${port}.test`, "--port", port, ...options, ...flags);
    const [listed] = await eventually(async () => (await routesOf(daemon))[`w${port}.test`], "the route");
    t.has(listed, { weight: 3, load_balancing_algorithm: "hash:cookie:sid", health_path: "/up" });
  });

  t.test(`over ${way}, Ctrl-C lets a request finish before the app is stopped`, async (t) => {
    const program = await registerApp(t, "slow.test", ...flags);
    await answers(daemon, "slow.test", 200);
    const response = await beginSlowRequest(daemon, "slow.test");
    process.kill(-program.pid, "SIGINT");
    await program.waitForOutput(/waiting for the app's connections/);
    // A drain script repeats this one, and does not mean "at once" by it.
    program.signal("SIGUSR1");
    await answers(daemon, "slow.test", 404);
    process.kill(program.appPid, "SIGUSR2");
    t.equal(await text(response), "finished");
    t.equal((await program.exited()).code, 0);
    t.notOk(isAlive(program.appPid));
  });
}

t.test("a request that never ends holds the app only until the drain timeout", async (t) => {
  const program = await registerApp(t, "stuck.test", "--state-dir", daemon.stateDir, "--drain-timeout", "200ms");
  await answers(daemon, "stuck.test", 200);
  const cut = t.rejects(text(await beginSlowRequest(daemon, "stuck.test")));
  program.signal("SIGTERM");
  t.match(await program.exited(), { code: 0, stderr: /drain timeout has passed/ });
  await cut;
});

t.test("the app does not outlive a register that is killed", async (t) => {
  const program = await registerApp(t, "killed.test", "--state-dir", daemon.stateDir);
  await program.waitForOutput(/registered/);
  program.signal("SIGKILL");
  t.ok(await eventually(() => !isAlive(program.appPid), "the app to end"));
  await answers(daemon, "killed.test", 503);
});

t.test("the command's end is register's end", async (t) => {
  const run = (...command) =>
    register(t, "a.test", "--port", closedPort(t).port, "--state-dir", daemon.stateDir, "--", ...command).exited();
  t.has(await run("echo", "--help", "007", "'q'", ""), { code: 0, stdout: "--help 007 'q' \n" });
  t.match(await run("sh", "-c", "exit 7"), { code: 1, stderr: /the app exited with status 7/ });
  t.match(await run("no-such-program"), { code: 1, stderr: /cannot run "no-such-program": there is no such program/ });
});

t.test("over the control socket it waits for a router, and outlasts its restarts", async (t) => {
  const [app, stateDir] = [await startApp(t), temporaryDirectory()];
  const program = register(t, "a.test", "--port", app.port, "--state-dir", stateDir);
  t.ok(await program.waitForOutput(/waiting for the router: .*looked in/));
  const first = await startDaemon(t, { stateDir });
  await answers(first, "a.test", 200);
  process.kill((await first.status()).master.pid, "SIGKILL");
  await first.waitForLog("the master died");
  await eventually(
    async () => "a.test" in (await routesOf(first).catch(() => ({}))),
    "the new master to know the route",
  );
  await first.stop();
  await answers(await startDaemon(t, { stateDir }), "a.test", 200);
});

t.test("on the bus it answers router.start, greets, and keeps the interval asked for", async (t) => {
  const [app, ownBus] = [await startApp(t), await startBus(t)];
  async function playRouter(interval) {
    const client = await ownBus.connect();
    const start = JSON.stringify({ minimumRegisterIntervalInSeconds: interval });
    client.subscribe("router.greet", { callback: (_error, message) => message.respond(start) });
    const heard = client.subscribe("router.register")[Symbol.asyncIterator]();
    await client.flush();
    return {
      announce: () => ownBus.publish("router.start", start),
      next: async () => (await within(heard.next(), "a heartbeat", 10_000)).value.json(),
    };
  }

  // At this interval, heartbeats come in time only if they are answers.
  const wanted = { host: "127.0.0.1", port: app.port, uris: ["a.test"] };
  const slow = await playRouter(20);
  const program = register(t, "a.test", "--port", app.port, "--nats", ownBus.url);
  t.match(await slow.next(), wanted);
  for (let round = 0; round < 3; round++) {
    await slow.announce();
    t.match(await slow.next(), wanted);
  }

  await ownBus.stop();
  await program.waitForOutput(/waiting for the bus/);
  // Held, so that it greets only once the router is there to hear it.
  await freeze(program.pid);
  await ownBus.start();
  const quick = await playRouter(0.05);
  program.signal("SIGCONT");
  for (let beat = 0; beat < 5; beat++) t.match(await quick.next(), wanted);
});
