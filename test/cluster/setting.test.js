import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { surveyOf } from "#lib/registry/cluster/survey";
import { Lease, LEASE_MS } from "#lib/cluster/lock";
import { chooseNodes, nextSetting } from "#lib/cluster/roll";
import { FIRST_STATE, learn, mergeKnown, settleOn, today, wantedStack } from "#lib/registry/cluster/setting";
import { NodeStore } from "#lib/cluster/store";
import { temporaryDirectory } from "../../testkit/files.js";

const setting = (revision, stack, id = "x") => ({ revision, stack, id });
const stateAt = (...args) => ({ ...FIRST_STATE, setting: setting(...args) });

t.test("nodes agree, in whatever order they hear of settings", async (t) => {
  const anySetting = fc
    .tuple(fc.nat(3), fc.nat(9))
    .map(([n, id]) => setting(n + 1, id % 2 ? "legacy" : "router2g", `${id}`));
  const hear = (settings) => settings.reduce((state, one) => learn(state, [{ setting: one }]), FIRST_STATE).setting;
  const agree = (settings) => JSON.stringify(hear(settings)) === JSON.stringify(hear(settings.toReversed()));
  t.doesNotThrow(() => fc.assert(fc.property(fc.array(anySetting), agree), { seed: 1 }));
  t.equal(hear([setting(2, "legacy", "a"), setting(1, "router2g", "z")]).revision, 2);
});

t.test("a trial outlasts catching up, and ends with a later roll or the way back", async (t) => {
  const trial = settleOn(stateAt(2, "legacy"), "router2g");
  t.equal(wantedStack(learn(trial, [stateAt(2, "legacy", "z"), stateAt(1, "router2g")])), "router2g");
  t.equal(wantedStack(learn(trial, [stateAt(3, "legacy")])), "legacy");
  t.equal(settleOn(trial, "legacy").exception, null);
});

t.test("a node that failed to catch up does not try that revision again", async (t) => {
  const failed = settleOn(stateAt(4, "router2g"), "legacy", "no certificate");
  t.match(learn(failed, [stateAt(4, "router2g")]).exception, { stack: "legacy", cause: "no certificate" });
});

t.test("the revision rises unless the setting is already true of every node", async (t) => {
  const survey = { setting: setting(2, "legacy"), nodes: [{ exception: null }], down: [] };
  const next = (changes, stack) => nextSetting({ ...survey, ...changes }, stack, "y").revision;
  t.equal(next({}, "legacy"), 2);
  t.equal(next({}, "router2g"), 3);
  t.equal(next({ down: ["b"] }, "legacy"), 3);
  t.equal(next({ nodes: [{ exception: { revision: 2, stack: "router2g" } }] }, "legacy"), 3);
});

t.test("silent nodes are named until they are forgotten, whatever their clocks said", async (t) => {
  t.strictSame(mergeKnown([[["old", 69]], [["b", 70]], [["a", 5000]]], 100).map(String), ["a,100", "b,70"]);
  const known = ["edge-1", "edge-2"].map((name) => [name, today()]);
  const survey = surveyOf([{ ...FIRST_STATE, node: "edge-1", known }]);
  t.strictSame(survey.down, ["edge-2"]);
  t.throws(() => chooseNodes(survey, "edge-2"), /edge-2 is down/);
  t.throws(() => chooseNodes(survey, "egde-1"), /Did you mean edge-1\?/);
});

t.test("a lease lapses when its holder has died, but not under a switch", async (t) => {
  const [first, second] = [{ id: "1" }, { id: "2" }];
  const lease = new Lease();
  t.equal(lease.take(first, 1, false), null);
  lease.release(second);
  t.equal(lease.take(second, LEASE_MS, false), first);
  t.equal(lease.take(second, 2 * LEASE_MS, true), first);
  t.equal(lease.take(second, 2 * LEASE_MS, false), null);
  lease.release(second);
  t.equal(lease.take(first, 2 * LEASE_MS, false), null);
});

t.test("the stored setting", async (t) => {
  const directory = temporaryDirectory();
  const file = join(directory, "cluster.json");
  const log = { warn() {} };
  const state = settleOn(stateAt(7, "legacy"), "router2g", "why");
  const store = new NodeStore(directory);
  t.equal(store.load(log), false);
  Object.assign(new NodeStore(directory), { legacyStatus: 502 }).save(state);
  t.equal(store.load(log), true);
  t.strictSame([store.state, store.legacyStatus], [state, 502]);

  const text = readFileSync(file, "utf8");
  writeFileSync(file, text.replace('"version":1', '"version":2'));
  t.throws(() => store.load(log), /written by a newer router2g/);
  writeFileSync(file, text.slice(0, 60));
  t.equal(store.load(log), false);
  t.match(readdirSync(directory), [/^cluster.json.damaged-/]);

  const unwritable = new NodeStore(join(directory, "absent"));
  t.throws(() => unwritable.save(state), /cannot write .*ENOENT/);
  t.equal(unwritable.state, state, "it holds in memory");
});
