// A server that keeps the connection, and refuses a subject or a message; and waits that it never answers.
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInbox } from "nats";
import t from "tap";
import { BusDialler } from "#lib/registry/bus/dialler";
import { AgentBus } from "#lib/cluster/agent-bus";
import { CLUSTER_PROTOCOL, SUBJECT } from "#lib/registry/cluster/messages";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Bus } from "#lib/registry/bus/bus";
import { SavedTable } from "#lib/processes/master/saved-table";
import { Table } from "#lib/registry/table";
import { recordingLog } from "../processes/master/recording-log.js";
import { eventually, spawnCommand, startApp, startBus, startConfiguredBus, startDaemon } from "../../testkit/index.js";
import { freeze, DEFAULT_TIMEOUT, request, temporaryDirectory } from "../../testkit/index.js";
import { routesOf, untilRouted, untilUnrouted } from "../../testkit/operator.js";
import { callCommand } from "../../testkit/command.js";

const ASKING_FOR_REPORTS = JSON.stringify({ protocol: CLUSTER_PROTOCOL, op: "report" });

const { host, port } = await startApp(t);
const announcement = (uri) => ({ host, port, uris: [uri] });

/** Only the user of `limitedUrl` is denied anything. */
const denying = (subject, operation = "subscribe") => `no_auth_user: app
  authorization { users: [
    { user: app, password: a }
    { user: limited, password: l, permissions: { ${operation}: { deny: "${subject}" } } }
  ] }`;
const limitedUrl = (bus) => bus.url.replace("//", "//limited:l@");

function spawnRegister(t, url) {
  const register = spawnCommand(["register", "a.test", "--host", host, "--port", port, "--nats", url]);
  t.teardown(() => register.close());
  return register;
}

/** A master's table and its connection, in this process. */
async function startMaster(t, url, stateDir = temporaryDirectory()) {
  const [settings, log] = [{ ...DEFAULT_SETTINGS, nats: [url], stateDir }, recordingLog()];
  const table = new Table(settings, log, () => {});
  await table.load(false);
  const bus = new Bus(settings, table.registry, log);
  const running = bus.run();
  t.teardown(() => Promise.all([bus.close(), running]).then(() => table.release()));
  await bus.tried.opened;
  return { settings, log, table, bus };
}

/** An agent's connection, in this process. Returns its log. */
async function startAgentBus(url, report) {
  // An agent never stops dialling, so each try after this one is left waiting.
  const tries = [await new BusDialler({ ...DEFAULT_SETTINGS, nats: [url] }).dial()];
  const dialler = { dial: () => tries.pop() ?? new Promise(() => {}) };
  const log = recordingLog();
  void new AgentBus({ node: "a", dialler, log, answer: async () => report, connected() {} }).run();
  return log;
}

t.test("a subject that is denied expires nothing, and is heard once it is granted", async (t) => {
  const { bus, reconfigure } = await startConfiguredBus(t, denying("other"));
  const daemon = await startDaemon(t, { args: ["--nats", limitedUrl(bus), "--route-ttl", "2s"] });
  const heartbeats = setInterval(() => bus.publish("router.register", announcement("a.test")).catch(() => {}), 100);
  t.teardown(() => clearInterval(heartbeats));
  await untilRouted(daemon, "a.test");

  reconfigure(denying("router.register"));
  await daemon.waitForLog({ operation: "subscription", subject: "router.register" });
  // Leases with the same TTL show when that much time has passed, and more.
  for (const uri of ["first.test", "second.test"]) {
    await daemon.control.call("register", { announcement: announcement(uri) });
    await untilUnrouted(daemon, uri);
  }
  t.ok("a.test" in (await routesOf(daemon)));
  t.equal(daemon.logs.filter(({ operation }) => operation).length, 1, "the denial is logged once");
  const report = await daemon.control.call("ports", { action: "stand-by" });
  t.has(report, { is_warm: false, has_bus: false }, "a cluster would not switch to it");

  const app = await bus.connect();
  const callback = () => app.publish("router.register", JSON.stringify(announcement("b.test")));
  app.subscribe("router.start", { callback });
  await app.flush();
  reconfigure(denying("other"));
  await t.resolves(untilRouted(daemon, "b.test"), "publishers are asked to register");
});

t.test("saved routes lapse while heartbeats are denied, as they do in an outage", async (t) => {
  const server = (await startConfiguredBus(t, denying("router.register"))).bus;
  const stateDir = temporaryDirectory();
  const lines = [
    { format: "router2g-table", version: 1 },
    { op: "put", source: "bus", message: announcement("a.test") },
    { op: "confirmed", source: "bus", at: Date.now() },
  ];
  writeFileSync(join(stateDir, "table.jsonl"), lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const { settings, log, table, bus } = await startMaster(t, limitedUrl(server), stateDir);
  t.same([bus.state, await bus.caughtUp(), table.registry.routes.size], ["connected", false, 1]);

  const impatient = () => ({ ...settings, savedRoutesTtl: 1 });
  const saved = new SavedTable({ bus, table, log, settings: impatient, occurrences: { add() {} }, masterState: {} });
  saved.start();
  t.teardown(() => saved.stop());
  await t.resolves(eventually(() => table.registry.routes.size === 0, "the saved route to go"));
});

t.test("register says which subject it may not publish on", async (t) => {
  const { bus } = await startConfiguredBus(t, denying("router.register", "publish"));
  await t.resolves(spawnRegister(t, limitedUrl(bus)).waitForOutput(/denies this user router\.register/));
});

t.test("register hears routers start once it may", async (t) => {
  const { bus, reconfigure } = await startConfiguredBus(t, denying("router.start"));
  const router = await bus.connect();
  const heartbeats = router.subscribe("router.register", { callback() {} });
  await router.flush();
  await spawnRegister(t, limitedUrl(bus)).waitForOutput(/denies this user router\.start/);
  reconfigure(denying("other"));
  // Unasked, it would beat only a few times in this wait.
  const isAnswering = () => (router.publish("router.start", "{}"), heartbeats.getReceived() > 20);
  await t.resolves(eventually(isAnswering, "answers to router.start"));
});

t.test("an agent answers once it may", async (t) => {
  const { bus, reconfigure } = await startConfiguredBus(t, denying(SUBJECT));
  const log = await startAgentBus(limitedUrl(bus), { node: "a" });
  await eventually(() => log.lines.some(({ cause }) => /Permissions Violation/.test(cause)), "the denial");

  reconfigure(denying("other"));
  await eventually(() => log.lines.at(-1).msg === "the agent is on the bus", "the grant");
  const reply = await (await bus.connect()).request(SUBJECT, ASKING_FOR_REPORTS, { timeout: DEFAULT_TIMEOUT });
  t.same(reply.json(), { node: "a" });
});

t.test("an agent says why its answers do not go out", async (t) => {
  const { bus } = await startConfiguredBus(t, `max_payload: 100\n${denying("_INBOX.>", "publish")}`);
  const denied = await startAgentBus(limitedUrl(bus), { node: "a" });
  const wordy = await startAgentBus(bus.url, "a".repeat(99));
  const asker = await bus.connect();
  const hasSaid = (log, words) => {
    asker.publish(SUBJECT, ASKING_FOR_REPORTS, { reply: createInbox() });
    return log.lines.find(({ msg }) => words.test(msg));
  };
  t.has(await eventually(() => hasSaid(denied, /denies the agent/), "the denial"), { subject: "_INBOX.>" });
  t.has(await eventually(() => hasSaid(wordy, /cannot answer/), "the excess"), {
    cause: "a message of 101 bytes is over the bus's max_payload of 100",
  });
  t.equal(denied.lines.filter(({ subject }) => subject).length, 1, "replies are one subject");
});

t.test("config cluster says why its requests do not go out", async (t) => {
  const denier = (await startConfiguredBus(t, denying(SUBJECT, "publish"))).bus;
  const narrow = (await startConfiguredBus(t, "max_payload: 32")).bus;
  const ask = (url) => callCommand(["config", "cluster", "--nats", url]);
  t.match(await Promise.all([ask(limitedUrl(denier)), ask(narrow.url)]), [
    { code: 1, stderr: /denies this user router2g\.cluster/ },
    { code: 1, stderr: /^router2g: cannot ask the agents: .* max_payload of 32\nRaise max_payload/ },
  ]);
});

t.test("a server's limits are named, and end no process", async (t) => {
  const { bus } = await startConfiguredBus(t, "max_payload: 32, max_subscriptions: 2");
  const register = spawnRegister(t, bus.url);
  const daemon = await startDaemon(t, { args: ["--nats", bus.url] });
  await daemon.waitForLog({ subject: "router.start", cause: "MAX_PAYLOAD_EXCEEDED" });
  await daemon.waitForLog(({ cause }) => /maximum subscriptions exceeded/.test(cause));
  t.equal((await daemon.status()).bus, "connected");
  await register.waitForOutput(/MAX_PAYLOAD_EXCEEDED/);
  t.notMatch(register.stderr, /NatsError/);
});

t.test("active apps that are too many for the server are not kept for ever", async (t) => {
  const { bus } = await startConfiguredBus(t, "max_payload: 32");
  const settings = { component: { active_apps_interval: "100ms" } };
  const daemon = await startDaemon(t, { settings, args: ["--nats", bus.url] });
  await daemon.control.call("register", { announcement: { ...announcement("a.test"), app: randomUUID() } });
  await eventually(async () => (await request(daemon.port, { host: "a.test" })).status === 200, "the route");
  await daemon.waitForLog({ subject: "router.active_apps", cause: "MAX_PAYLOAD_EXCEEDED" });
  const later = (await bus.connect()).subscribe("router.active_apps", { callback() {} });
  await t.resolves(eventually(() => later.getReceived() > 0, "a later message"));
});

t.test("a wait for a round trip ends with its connection", async (t) => {
  const server = await startBus(t);
  const { bus } = await startMaster(t, server.url);
  const reconnected = new Promise((resolve) => bus.whenConnected(() => resolve("still waiting")));
  await freeze(server.pid);
  const first = Promise.race([bus.caughtUp(), reconnected]);
  await server.kill();
  await server.start();
  t.equal(await first, false);
});
