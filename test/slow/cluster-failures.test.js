import { writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { NotRunning } from "#lib/processes/ipc/control-client";
import { eventually } from "../../testkit/index.js";
import { keepVisiting } from "../../testkit/legacy-stack.js";
import { answers, APPEND, REMOVE, routerOf, startPlatform, visitAll } from "../system/cluster-rig.js";

t.test("a node whose new stack fails returns to the old one, and the roll stops", async (t) => {
  const { nodes, cluster, survey } = await startPlatform(t, ["a", "b"]);
  const [a, b] = nodes;
  const configure = (settings) =>
    writeFileSync(join(b.directory, "b.json"), JSON.stringify({ router2g: 1, ...settings }));
  configure({ tls: { cert: "absent.pem" } });
  await Promise.all([a.startAgent(), b.startAgent("--config", "b.json")]);
  const loads = nodes.map(keepVisiting);

  // router2g dies with nginx gone and the ports its own.
  a.script({ stop: `${a.commands.stop}; until [ -e go ]; do sleep 0.02; done` });
  const dying = cluster(...APPEND);
  await eventually(async () => (await a.visit()) === "router2g", "router2g to take nginx's port");
  t.strictSame(
    answers(await loads[0]()).filter((run) => run !== "router2g"),
    ["legacy"],
  );
  const { keeper } = await routerOf(a);
  process.kill(keeper.pid, "SIGKILL");
  await eventually(async () => (await a.visit()) === "ECONNREFUSED", "router2g's end");
  await eventually(
    () =>
      routerOf(a).then(
        () => false,
        (error) => error instanceof NotRunning,
      ),
    "its master's end",
  );
  loads[0] = keepVisiting(a);
  writeFileSync(join(a.directory, "go"), "");
  t.match(await dying, {
    code: 1,
    stdout: /a: failed, and runs the legacy stack, after a gap of \d+ ms\n.*\[\] \(revision 0\)\n$/,
    stderr: /a did not switch to router2g: router2g has died\nThe roll has stopped/,
  });
  t.strictSame(await visitAll(nodes), ["legacy", "legacy"], "nginx is back, and the next node was left alone");

  const failed = await cluster(...APPEND);
  t.match(failed, {
    code: 1,
    stderr: /b did not switch to router2g: router2g cannot start: .*absent.pem.*\n.*move a back/,
  });
  t.strictSame(await visitAll(nodes), ["router2g", "legacy"]);
  t.match(await survey(), {
    setting: { revision: 0 },
    nodes: [{ exception: { stack: "router2g" } }, { exception: null }],
  });

  // The stop fails with nginx gone and the ports free: there is nothing to go back for.
  configure({});
  b.script({ stop: `${b.commands.stop}; exit 1` });
  t.match(await cluster(...APPEND), { code: 0, stderr: /warning: b: --legacy-stop exited with status 1, but/ });

  // nginx comes up, and its start fails all the same.
  a.script({ start: `${a.commands.start}; echo no licence >&2; exit 3` });
  const { code, stdout, stderr } = await cluster(...REMOVE, "--json");
  t.equal(code, 1);
  t.match(stderr, /a did not switch to the legacy stack: --legacy-start exited with status 3 \(see \S+legacy\.log/);
  t.match(JSON.parse(stdout), {
    ok: false,
    alternative_processes: ["router2g"],
    nodes: [
      { node: "a", result: "failed", running: "router2g" },
      { node: "b", result: "not reached", running: "router2g" },
    ],
  });
  t.strictSame(await visitAll(nodes), ["router2g", "router2g"]);
  for (const load of loads) t.match(answers(await load()).join(" "), /^legacy router2g( legacy router2g)?$/);
});
