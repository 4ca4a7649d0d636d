import t from "tap";
import { request, startApp, startDaemon } from "../../testkit/index.js";
import { recipe } from "../../testkit/recipes.js";

const daemon = await startDaemon(t);
const [blue, green] = [await startApp(t, { name: "blue" }), await startApp(t, { name: "green" })];
const ports = { 3001: blue.port, 3002: green.port };

async function answerer(lot = 0) {
  const fields = { Cookie: `router2g-canary=${lot}` };
  return String((await request(daemon.port, { host: "shop.test", fields })).body);
}

t.test("Blue/green", async (t) => {
  const [first, next, back] = recipe(daemon, "Blue/green", ports);
  t.strictSame([(await first()).code, await answerer()], [0, "blue"]);
  t.match(await next(), { code: 0, stdout: `may be stopped: ${blue.address}`, stderr: "waiting for GET /up" });
  t.equal(await answerer(), "green");
  t.strictSame([(await back()).code, await answerer()], [0, "blue"]);
});

t.test("Canary", async (t) => {
  const [begin, promote, back] = recipe(daemon, "Canary", ports);
  const sides = async () => [await answerer(9), await answerer(10)];
  await daemon.run("deploy", "shop.test", blue.address);
  t.match(await begin(), { code: 0, stdout: /Canary: 10%[^]*"canaries"/ });
  t.strictSame(await sides(), ["green", "blue"]);
  t.strictSame([(await promote()).code, await sides()], [0, ["green", "green"]]);
  t.strictSame([(await back()).code, await sides()], [0, ["blue", "blue"]]);
});
