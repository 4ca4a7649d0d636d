import { writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { temporaryDirectory } from "../../testkit/files.js";
import { makeMaster, startMaster } from "./table-rig.js";

const POLICY = { options: { route_policy_scope: "org" } };

t.test("a route is shut while any of its registrations has a policy", async (t) => {
  const { register, unregister, answer, table, log } = await startMaster(temporaryDirectory());
  register("app.test");
  register("app.test", { port: 81, ...POLICY });
  register("app.test");
  register("app.test", { port: 81 }, "lease");
  t.equal(answer("/"), 403);
  t.match(log.lines, [{ route: "app.test", msg: /route policy/ }]);
  for (const step of ["hold", "release"])
    for (const port of [80, 81]) table.drained[step]("app.test", `10.0.0.1:${port}`);
  t.equal(answer("/"), 403, "after a drain is undone");
  unregister("app.test", { port: 81 });
  t.equal(answer("/"), "app.test");
  register("app.test", POLICY);
  t.equal(answer("/"), 403, "a heartbeat brings one");
  register("app.test");
  t.equal(answer("/"), "app.test", "and lifts it");
});

t.test("it stays shut through a restart and an upgrade", async (t) => {
  const stateDir = temporaryDirectory();
  const first = await startMaster(stateDir);
  first.registry.confirm("bus", Date.now());
  first.register("app.test/a", POLICY);
  first.register("app.test/b");
  await first.table.release();
  const [old, heir] = [await startMaster(stateDir), makeMaster(stateDir)];
  t.equal(old.answer("/a"), 403);
  await old.table.save();
  await heir.table.follow();
  old.register("app.test/b", { options: { route_policy_sources: "cf:any" } });
  await old.table.release();
  await heir.table.takeOver();
  t.strictSame(["/a", "/b"].map(heir.answer), [403, 403]);
});

t.test("a message that an earlier release saved as it came is read anew", async (t) => {
  const stateDir = temporaryDirectory();
  const put = (uri, fields) => ({
    op: "put",
    source: "bus",
    message: { host: "::1", port: 1, uris: [uri], ...fields },
  });
  const lines = [{ format: "router2g-table", version: 1 }, put("app.test/a", POLICY), put("app.test/%7eann")];
  lines.push({ op: "confirmed", source: "bus", at: Date.now() });
  writeFileSync(join(stateDir, "table.jsonl"), lines.map((line) => `${JSON.stringify(line)}\n`).join(""));
  const routes = [{ uri: "app.test/%7ebob", host: "::1", port: 1 }];
  writeFileSync(join(stateDir, "routes.json"), JSON.stringify({ format: "router2g-routes", version: 1, routes }));
  const { answer } = await startMaster(stateDir);
  t.strictSame(["/a", "/%7Eann", "/~bob"].map(answer), [403, "app.test/~ann", "app.test/~bob"]);
});
