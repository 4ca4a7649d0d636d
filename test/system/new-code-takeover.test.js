// The part of an upgrade in which the old master has yielded, and the new one has not yet taken over.
import { once } from "node:events";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import t from "tap";
import { CONTROL_SOCKET, socketPath } from "#lib/config/state-dir";
import { ControlClient } from "#lib/processes/ipc/control-client";
import { spawnDaemon } from "../../testkit/daemon.js";
import { eventually, isAlive, request, startApp, startBus } from "../../testkit/index.js";
import { copyInstallation, routesOf } from "../../testkit/operator.js";
import { spawnCommand } from "../../testkit/processes.js";

const MASTER = "dist/cli/master-process.js";
const PROGRESS = /^router2g: holding: 1,000 of 2,000$/m;
/** Their listing is several times what a socket's buffer holds. */
const FILLERS = 300;

/** A master with this ahead of its code gets one message only after SIGWINCH, and reports progress until then. */
const holdMessage = (type) => `
const emit = process.emit.bind(process);
process.emit = (event, message, ...rest) => {
  if (event !== "message" || message.type !== "${type}") return emit(event, message, ...rest);
  const progress = { step: "holding", done: 1000, total: 2000 };
  const timer = setInterval(() => process.send({ type: "progress", progress }), 50);
  process.once("SIGWINCH", () => (clearInterval(timer), emit(event, message)));
  console.log(JSON.stringify({ msg: "held", pid: process.pid }));
};
`;

t.test("while a new master takes over, apps come and go, a listing goes on, and progress shows", async (t) => {
  const { program, edit } = copyInstallation({ hasAddon: true });
  const [app, bus] = await Promise.all([startApp(t), startBus(t)]);
  const settings = { access_log: "off", warmup: 0, bus: { announce_interval: "off" } };
  let original;
  edit(MASTER, (code) => holdMessage("bound") + (original = code));
  const daemon = spawnDaemon(t, { program, settings, args: ["--nats", bus.url] });
  await t.resolves(daemon.waitForOutput(PROGRESS), "a start shows progress");
  process.kill((await daemon.waitForLog("held")).pid, "SIGWINCH");
  await daemon.ready();
  const send = (subject, uri, tags) => bus.publish(subject, { host: app.host, port: app.port, uris: [uri], tags });
  const isServed = async (host) => (await request(daemon.port, { host })).status === 200;
  const until = (host, wanted) => eventually(async () => (await isServed(host)) === wanted, `${host} to be ${wanted}`);

  for (let n = 0; n < FILLERS; n++) await send("router.register", `${n}.test`, { note: "x".repeat(4000) });
  await send("router.register", "leaves.test");
  await until("leaves.test", true);
  const { master } = await daemon.status();
  const listing = connect(socketPath(daemon.stateDir, CONTROL_SOCKET));
  listing.write('{"protocol":1,"command":"routes"}\n');
  await once(listing, "readable");
  const client = await bus.connect();
  const greetings = client.subscribe("router.start");
  await client.flush();

  edit(MASTER, () => holdMessage("bequest") + original);
  let from = daemon.logs.length;
  const upgrade = spawnCommand(["upgrade", "--json", "--state-dir", daemon.stateDir]);
  t.teardown(() => upgrade.killGroup());
  const { pid } = await daemon.waitForLog("held", { from });
  await send("router.register", "comes.test");
  await t.resolves(until("comes.test", true), "the old workers serve a new app");
  await send("router.unregister", "leaves.test");
  await t.resolves(until("leaves.test", false), "and drop one that leaves");
  await client.flush();
  t.equal(greetings.getReceived(), 0, "apps are not asked to register while two masters would read the answers");

  await upgrade.waitForOutput(PROGRESS);
  process.kill(pid, "SIGWINCH");
  const { code, stdout } = await upgrade.exited();
  t.strictSame([code, JSON.parse(stdout).master.pid], [0, pid], "progress stays out of the JSON");
  t.strictSame([await isServed("comes.test"), await isServed("leaves.test")], [true, false], "the new workers agree");
  await eventually(() => greetings.getReceived() === 1, "the new master's router.start");

  await eventually(async () => (await daemon.status()).old_workers.length === 0, "the old workers to exit");
  const listed = Object.keys(JSON.parse(await text(listing)).result);
  t.equal(listed.filter((route) => /^\d/.test(route)).length, FILLERS, "the old master finishes its listing");
  await eventually(() => !isAlive(master.pid), "the old master to exit");

  from = daemon.logs.length;
  edit(MASTER, () => original);
  process.kill(pid, "SIGKILL");
  await daemon.waitForLog("ready", { from });
  t.has(await routesOf(daemon), { "comes.test": [{}], "leaves.test": undefined }, "both changes were saved");

  edit(MASTER, () => holdMessage("bound") + original);
  from = daemon.logs.length;
  daemon.signal("SIGUSR2");
  const next = await daemon.waitForLog("held", { from });
  const steps = new Set();
  const reloaded = new ControlClient(daemon.stateDir, ({ step }) => steps.add(step)).call("reload", {});
  await eventually(() => steps.has("holding"), "a reload that waits for an upgrade to hear of its progress");
  process.kill(next.pid, "SIGKILL");
  t.has(await reloaded, { changed: [] });
});
