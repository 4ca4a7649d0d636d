import t from "tap";
import { askEveryNode } from "#lib/registry/cluster/survey";
import { ClusterLock, Lease } from "#lib/cluster/lock";
import { FIRST_STATE, today } from "#lib/registry/cluster/setting";
import { startBus } from "../../testkit/index.js";

const bus = await startBus(t);
const NAMES = ["a", "b", "c"];

/** The part of an agent that grants leases. */
async function startNode(node) {
  const lease = new Lease();
  const client = await bus.connect();
  const known = NAMES.map((name) => [name, today()]);
  const idle = { protocol: 1, node, instance: node, running: "legacy", healthy: null, activity: null, outcome: null };
  client.subscribe("router2g.cluster", {
    callback(_error, message) {
      const { op, to = node, holder } = message.json();
      if (to !== node) return;
      if (op === "unlock") lease.release(holder);
      const refusal = op === "lock" ? lease.take(holder, performance.now(), false)?.name : undefined;
      message.respond("not a report");
      message.respond(JSON.stringify({ ...idle, ...FIRST_STATE, known, refusal }));
    },
  });
  await client.flush();
}

await Promise.all(NAMES.map((name) => startNode(name)));
const clients = await Promise.all([bus.connect(), bus.connect(), bus.connect()]);
const survey = await askEveryNode(clients[0]);

t.test("of changes that start together, exactly one goes ahead", async (t) => {
  for (let round = 0; round < 5; round++) {
    const locks = clients.map((client, at) => new ClusterLock(client, `command ${at}`));
    const results = await Promise.allSettled(locks.map((lock) => lock.take(survey)));
    t.strictSame(results.map(({ status }) => status).sort(), ["fulfilled", "rejected", "rejected"]);
    for (const lock of locks) lock.release();
    await Promise.all(clients.map((client) => client.flush()));
  }
});

t.test("two agents of one name stop a change before it begins", async (t) => {
  const twins = { ...survey, nodes: [survey.nodes[0], ...survey.nodes] };
  await t.rejects(new ClusterLock(clients[0], "command").take(twins), /two agents are both named a/);
});
