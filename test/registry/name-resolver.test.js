import t from "tap";
import { NameResolver } from "#lib/registry/name-resolver";
import { eventually } from "../../testkit/waiting.js";
import { recordingLog } from "../processes/master/recording-log.js";

function setUp() {
  const asked = [];
  const changes = [];
  const log = recordingLog();
  const lookup = (name) => new Promise((resolve, reject) => asked.push({ name, resolve, reject }));
  const names = new NameResolver(1, (change) => changes.push(change.addresses), log, lookup);
  async function answer(result) {
    const { resolve, reject } = await eventually(() => asked.shift(), "a lookup");
    if (Array.isArray(result)) resolve(result);
    else reject(Object.assign(new Error(result), { code: result }));
    await new Promise(setImmediate);
  }
  return { names, asked, changes, log, answer };
}

t.test("follows a name as it changes, and rides out a resolver's trouble", async (t) => {
  const { names, changes, log, answer } = setUp();
  names.use("app.test");
  await answer(["10.0.0.1", "10.0.0.2"]);
  await answer(["10.0.0.2", "10.0.0.1"]);
  await answer("EAI_AGAIN");
  await answer("EAI_AGAIN");
  t.strictSame([...names.table()], [{ op: "resolve", name: "app.test", addresses: ["10.0.0.1", "10.0.0.2"] }]);
  t.equal(log.lines.length, 1, "one warning for one spell of trouble");
  await answer(["10.0.0.3"]);
  await answer("ENOTFOUND");
  t.ok(names.isUnresolved("app.test"));
  await answer(["10.0.0.4"]);
  names.drop("app.test");
  t.strictSame(changes, [["10.0.0.1", "10.0.0.2"], ["10.0.0.3"], [], ["10.0.0.4"], []]);
});

t.test("asks for few names at once, and ignores the answer for one that was dropped", async (t) => {
  const { names, asked, changes, answer } = setUp();
  for (const name of ["a", "b", "c", "d"]) names.use(name);
  t.equal(asked.length, 2);
  const all = names.answered();
  names.drop("a");
  names.drop("c");
  await answer(["10.0.0.1"]);
  await answer(["10.0.0.2"]);
  t.equal(asked[0].name, "d");
  await answer(["10.0.0.4"]);
  await all;
  t.strictSame(changes, [["10.0.0.2"], ["10.0.0.4"]]);
});
