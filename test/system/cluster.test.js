import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import WebSocket from "ws";
import { eventually, isAlive, runCommand } from "../../testkit/index.js";
import { keepVisiting } from "../../testkit/legacy-stack.js";
import { callCommand } from "../../testkit/command.js";
import { answers, APPEND, REMOVE, routerOf, startPlatform, visitAll } from "./cluster-rig.js";

t.jobs = 2;

t.test("two nodes go from nginx to router2g and back under load, with no wrong answer", async (t) => {
  const { bus, nodes, spawn, cluster } = await startPlatform(t, ["a", "b"]);
  const [a, b] = nodes;
  const pidFile = join(a.directory, "router.pid");
  writeFileSync(join(a.directory, "more.json"), JSON.stringify({ router2g: 1, pid_file: pidFile }));
  t.match(await Promise.all([a.startAgent("--config", "more.json"), b.startAgent("--no-spdy")]), [
    { running: "legacy" },
    { running: "legacy" },
  ]);
  const loads = nodes.map(keepVisiting);

  for (const junk of ["", "{", "null", '{"protocol":1,"op":"switch","stack":"touch x"}', '{"protocol":2}']) {
    await bus.publish("router2g.cluster", junk);
  }
  await a.agent.waitForLog("dropped a bad bus message");
  t.match(await cluster(...APPEND, "--dry-run"), {
    code: 0,
    stdout: /a: would switch.*\nb: would.*\nNothing has changed/,
  });

  // This stop returns only once router2g serves, and the test lets it. It also leaves a child that holds its output.
  a.script({ stop: `${a.commands.stop}; sleep 5 & until [ -e go ]; do sleep 0.02; done` });
  const going = spawn(...APPEND);
  await eventually(async () => (await a.visit()) === "router2g", "router2g to serve while --legacy-stop runs");
  t.notOk(existsSync(pidFile), "which cannot find router2g's pid in a file that the two share");
  t.match(await cluster(...REMOVE), { code: 1, stderr: /another change is under way: a move to router2g/ });
  t.equal(await b.visit(), "legacy", "the next node waits");
  writeFileSync(join(a.directory, "go"), "");
  const gone = await going.exited();
  t.match(gone, { code: 0, stderr: /^$/ });
  t.match(gone.stdout, /a: now runs router2g, after a gap of \d+ ms\n[^]*b: now runs.*\n.*\[router2g\] \(revision 1\)/);
  t.comment(gone.stdout);
  const { keeper } = await routerOf(a);
  t.equal(readFileSync(pidFile, "utf8"), `${keeper.pid}\n`);
  t.match(await cluster(...APPEND), { code: 0, stdout: /a: already runs router2g\n[^]*revision 1/ });

  const socket = new WebSocket(`ws://127.0.0.1:${a.port}`, { headers: { host: "app.test" } });
  await once(socket, "open");
  const back = await cluster(...REMOVE, "--json");
  const switched = { result: "switched", running: "legacy", gap_ms: Number };
  t.match(JSON.parse(back.stdout), { ok: true, revision: 2, nodes: [switched, switched] });
  t.comment(back.stderr);
  socket.send("still here");
  t.equal(String(await once(socket, "message").then(([data]) => data)), "still here", "a WebSocket drains meanwhile");
  socket.close();
  await eventually(() => !isAlive(keeper.pid), "router2g to exit once it has drained");
  t.notOk(existsSync(pidFile));
  for (const load of loads) t.strictSame(answers(await load()), ["legacy", "router2g", "legacy"]);

  const withAgentsBus = await runCommand(["config", "cluster"], { env: { ROUTER2G_STATE_DIR: a.stateDir } });
  t.match(withAgentsBus, { code: 0, stdout: /\[\] \(revision 2\)\n\nNODE.*\na +legacy +healthy +2\nb +legacy/ });
  const run = (command) => callCommand([command, "--state-dir", a.stateDir]);
  t.match(await run("status"), { code: 1, stderr: /the agent of a runs the legacy stack/ });
  t.match(await run("stop"), { code: 0 });
  t.match(await a.agent.exited(), { code: 0 });
  t.equal(await a.visit(), "legacy", "an agent that stops leaves the legacy stack as it found it");
});

t.test("agents that die, miss a change, or start with no bus", async (t) => {
  const { bus, nodes, spawn, cluster, survey } = await startPlatform(t, ["a", "b"]);
  const [a, b] = nodes;
  await a.startAgent();
  await b.startAgent();
  await b.agent.close();

  // Both the command and the agent die with the legacy stack not yet stopped, and router2g waiting for its ports.
  a.script({ stop: "exec touch stopping" });
  const trial = spawn(...APPEND, "--node", "a");
  await eventually(() => existsSync(join(a.directory, "stopping")), "the switch to begin");
  const { keeper } = await routerOf(a);
  trial.signal("SIGKILL");
  a.agent.signal("SIGKILL");
  a.script();
  t.match(await a.startAgent(), { running: "router2g" }, "the next agent carries the switch through");
  t.match(await survey(), { setting: { revision: 0 }, nodes: [{ exception: { stack: "router2g" } }], down: ["b"] });
  t.strictSame((await routerOf(a)).keeper, keeper, "with the same router");

  t.match(await cluster(...APPEND), { code: 0, stdout: /revision 1/, stderr: /b is down; it will take the setting/ });
  await b.startAgent();
  await b.agent.waitForLog({ msg: "switched", running: "router2g" });
  t.strictSame(await visitAll(nodes), ["router2g", "router2g"]);

  const from = b.agent.logs.length;
  b.agent.signal("SIGHUP");
  await b.agent.waitForLog("reloaded", { from });
  process.kill((await routerOf(b)).keeper.pid, "SIGKILL");
  await b.agent.waitForLog("ready", { from });
  await eventually(async () => (await b.visit()) === "router2g", "a router that died to be replaced");

  await bus.stop();
  a.agent.signal("SIGTERM");
  await eventually(() => a.agent.result, "the agent's exit");
  t.equal(await a.visit(), "ECONNREFUSED", "an agent that stops takes its router with it");
  t.match(await a.startAgent(), { running: "router2g", revision: 1 }, "and starts from its file with no bus");
});
