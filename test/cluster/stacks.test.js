import t from "tap";
import { Stacks } from "#lib/cluster/stacks";

t.jobs = 8;

/** A model of one port. `faults` replaces what a legacy command does, or names the stack that answers 502. */
function nodeRunning(owner, faults = {}) {
  const node = { owner, ran: [], moves: [], usual: null, stopping: new AbortController() };
  let isSeeking = owner === "router2g";
  const holder = () => (node.owner ??= isSeeking ? "router2g" : null);
  const ports = async (action) => {
    if (action !== "look") node.moves.push(action);
    if (action === "open" || action === "shut") isSeeking = action === "open";
    if (action === "shut" && node.owner === "router2g") node.owner = null;
    const state = holder() === "router2g" ? "open" : isSeeking ? "opening" : "shut";
    return { state, unbound: state === "open" ? [] : [80], is_warm: !faults.noBus, has_bus: !faults.noBus };
  };
  const commands = {
    prepare() {},
    start: () => (node.owner ??= "legacy"),
    stop: () => node.owner === "legacy" && (node.owner = null),
    ...faults,
  };
  const run = async (name, signal) => node.ran.push(name) && commands[name](signal);
  const probe = async () => {
    const trouble = !holder() ? "port 80 refuses connections" : holder() === faults.sick ? "port 80 answers 502" : null;
    return { isListening: holder() !== null, status: holder() && (trouble ? 502 : 404), trouble };
  };
  const writePidFile = () => {
    if (!faults.diesOnceServing) return;
    isSeeking = false;
    Object.assign(node, { isDead: true, owner: null });
  };
  const router = {
    ports,
    look: async () => (node.isDead ? null : ports("look")),
    async ensureRunning() {},
    writePidFile,
  };
  const times = {
    warmup: 0,
    healthTimeout: 400,
    drainWait: faults.drainWait ?? 0,
    drainTimeout: 0,
    stopping: node.stopping.signal,
  };
  const legacyStatus = { get: () => node.usual, set: (status) => (node.usual = status) };
  node.stacks = new Stacks({
    proxyPorts: [80],
    legacyStart: { needsStatusPorts: false, delay: 0 },
    legacyStatus,
    router,
    legacy: { has: () => true, run },
    probe,
    step: (step) => node.moves.push(step),
    ...times,
  });
  return node;
}

const fail = () => Promise.reject(new Error("it failed"));
const hang = (signal) => new Promise((_resolve, reject) => signal.addEventListener("abort", reject));

const ROLL_BACKS = {
  "router2g has no bus to warm from": ["legacy", { noBus: true }, /cannot reach the bus/, ""],
  "the stop fails": ["legacy", { stop: fail }, /^it failed$/, "stop"],
  "the stop frees nothing": ["legacy", { stop() {} }, /port 80 is still held/, "stop"],
  "router2g is unhealthy": ["legacy", { sick: "router2g" }, /answers 502$/, "stop prepare start"],
  "the preparation fails": ["router2g", { prepare: fail }, /^it failed$/, "prepare"],
  "the start hangs": ["router2g", { start: hang }, /refuses connections$/, "prepare start stop"],
  "the legacy stack is unhealthy": ["router2g", { sick: "legacy" }, /answers 502$/, "prepare start stop"],
};

for (const [name, [old, faults, cause, ran]] of Object.entries(ROLL_BACKS)) {
  t.test(`the old stack stays or returns when ${name}`, async (t) => {
    const node = nodeRunning(old, faults);
    t.match(await node.stacks.switchTo(old === "legacy" ? "router2g" : "legacy"), { cause });
    t.strictSame([node.owner, node.stacks.running, node.ran.join(" ")], [old, old, ran]);
  });
}

t.test("when the way back fails too, both causes are told and the port is not left empty", async (t) => {
  const node = nodeRunning("legacy", { sick: "router2g", start: fail });
  t.match(await node.stacks.switchTo("router2g"), { cause: /answers 502; going back failed too: it failed/ });
  t.strictSame([node.owner, node.stacks.running], ["router2g", "router2g"]);
});

t.test("a legacy stack that has only ever answered 502 can be gone back to", async (t) => {
  const node = nodeRunning("legacy", { sick: "legacy" });
  t.match(await node.stacks.switchTo("router2g"), { cause: undefined });
  t.match(await node.stacks.switchTo("legacy"), { cause: undefined, warning: /answers 502, as it did before/ });
  t.match(await node.stacks.probe(), { trouble: null });
});

t.test("one that has answered better is held to that", async (t) => {
  const faults = { sick: "legacy" };
  const node = nodeRunning("legacy", faults);
  for (const sick of ["legacy", null, "legacy"]) {
    faults.sick = sick;
    await node.stacks.adopt();
  }
  t.match(await node.stacks.probe(), { trouble: "port 80 answers 502" });
});

t.test("router2g keeps the port while the legacy router warms for a roll-back", async (t) => {
  let servedBy;
  const node = nodeRunning("legacy", { sick: "router2g", prepare: () => (servedBy = node.owner) });
  await node.stacks.switchTo("router2g");
  t.strictSame([servedBy, node.owner], ["router2g", "legacy"]);
});

t.test("a router2g that dies with the port is not waited for", async (t) => {
  const node = nodeRunning("legacy", { diesOnceServing: true });
  t.match(await node.stacks.switchTo("router2g"), { cause: /^router2g has died$/ });
  t.equal(node.owner, "legacy");
});

t.test("going back, /health fails for the drain wait before the proxy's ports close", async (t) => {
  const node = nodeRunning("router2g", { drainWait: 20 });
  t.match(await node.stacks.switchTo("legacy"), { cause: undefined });
  t.match(node.moves, [/preparing/, "shut-status", /drain wait/, /^shut$/, /starting/, /load balancer/]);
});

t.test("an agent that is stopping leaves the ports alone", async (t) => {
  const node = nodeRunning("legacy");
  node.stopping.abort(new Error("stopping"));
  t.match(await node.stacks.switchTo("router2g"), { cause: "stopping", gap_ms: null });
  t.strictSame([node.owner, node.ran], ["legacy", []]);
});
