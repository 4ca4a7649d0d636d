import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import t from "tap";
import { GorouterNode } from "../../testkit/gorouter-stand-in.js";
import { eventually, spawnCommand, startApp, startBus } from "../../testkit/index.js";
import { keepVisiting, publishApp } from "../../testkit/legacy-stack.js";
import { callCommand } from "../../testkit/command.js";

/** With the lag, a slow machine cannot make the agent miss the moment at which the stand-in binds. */
const TIMES = { startDelay: 2000, lag: 1000, drainWait: 300, drainTimeout: 60_000 };
const GAP = ["ECONNREFUSED", "ECONNRESET", "EPIPE"];

t.jobs = 2;

async function startNode(t, ...flags) {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  await publishApp(bus, "app.test", app);
  const node = await GorouterNode.start(t, bus, "a", TIMES);
  await node.startAgent("--config", "gorouter.yml", ...flags);
  const words = (flag) => ["config", "cluster", "--nats", bus.url, flag, "alternative_processes", "router2g"];
  const move = (flag) => {
    const command = spawnCommand(words(flag));
    t.teardown(() => command.close());
    return command;
  };
  return { node, move, moved: (flag) => callCommand(words(flag)) };
}

async function openStream({ port }) {
  const sent = http.get({ host: "127.0.0.1", port, path: "/stream", headers: { host: "app.test" }, agent: false });
  return (await once(sent, "response"))[0].on("error", () => {}).resume();
}

t.test("over while gorouter drains a stream, and back while it waits out its start delay", async (t) => {
  const { node, move, moved } = await startNode(t);
  const load = keepVisiting(node);
  await openStream(node);
  const over = move("--append");
  await over.waitForOutput(/router2g serves; waiting for the legacy stack to drain/);
  t.same([await node.visit(), await node.health(), over.result ?? null], ["router2g", 503, null], "the roll waits");
  node.streams[0].end();
  t.match(await over.exited(), { code: 0, stderr: /^$/ });
  t.equal(await node.health(), 200);

  const back = moved("--remove");
  await eventually(async () => (await node.health()) === 503, "gorouter to take the status port");
  t.equal(await node.visit(), "router2g", "router2g serves meanwhile");
  t.match(await back, { code: 0, stdout: /now runs the legacy stack/ });

  t.match(await moved("--append"), { code: 0 });
  node.script({ prepare: `${node.commands.start} && until [ -e go ]; do sleep 0.02; done`, start: "true" });
  const prepared = moved("--remove");
  await eventually(async () => (await node.visit()) === "legacy", "a gorouter that --legacy-prepare started to serve");
  writeFileSync(join(node.directory, "go"), "");
  t.match(await prepared, { code: 0 });

  t.same(node.fatal, [], "gorouter found each port free");
  const answers = (await load()).filter((run) => !GAP.includes(run)).filter((run, at, all) => run !== all[at - 1]);
  t.same(answers, ["legacy", "router2g", "legacy", "router2g", "legacy"]);
});

t.test("a router2g that serves is not given up for a gorouter that does not", async (t) => {
  const { node, moved } = await startNode(
    t,
    "--health-timeout",
    "2s",
    "--drain-timeout",
    "100ms",
    "--drain-wait",
    "1s",
  );
  await openStream(node);
  t.match(await moved("--append"), {
    code: 1,
    stdout: /failed, and runs router2g/,
    stderr: /router2g serves, but after .*, port \d+ and \d+ is still held/,
  });
  const load = keepVisiting(node);
  t.match(await moved("--remove"), { code: 1, stderr: /the legacy stack is still draining/ });
  node.streams[0].end();
  await eventually(async () => (await node.health()) === 200, "router2g to take the status port");

  const back = moved("--remove");
  await eventually(async () => (await node.health()) === 503, "gorouter to take the status port");
  node.crash();
  t.match(await back, { code: 1, stderr: /the legacy router has no status port open/ });
  t.equal(await node.health(), 200);
  t.same(await load(), ["router2g"], "no connection was refused");

  for (let times = 0; times < 3; times++) {
    node.agent.signal("SIGUSR1");
    await node.agent.waitForLog("stopping");
  }
  t.match(await node.agent.exited(), { code: 0 });
  t.notMatch(node.agent.logs.map(({ msg }) => msg).join(), /at once/, "a repeated SIGUSR1 does not hurry the agent");
  t.equal(node.agent.logs.findLast(({ msg }) => /stopped$/.test(msg)).msg, "the agent has stopped");
});
