import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { decodeUnreserved, routeKey } from "#lib/routing/route-key";
import { requestsWaiting } from "#lib/routing/route";
import { RouteTable } from "#lib/routing/route-table";

const put = (key, port = 1, host = "127.0.0.1") => ({ op: "put", routes: [key], endpoint: { host, port } });

function tableOf(...changes) {
  const table = new RouteTable();
  for (const change of changes) table.apply(typeof change === "string" ? put(change) : change);
  return table;
}

const matched = (table, host, target) => {
  const route = table.match(host, target);
  return route?.key ?? route;
};

t.test("a URI has one spelling, or none", async (t) => {
  t.same(["A.Test.:80/V1/?q", "*.a.test/", "[::1]:80"].map(routeKey), ["a.test/v1", "*.a.test", "[::1]"]);
  t.same(["", "/a", "a b", "http://a", "a..b", "a.*.b", "a:x", "a\n"].filter(routeKey), []);
});

t.test("matching agrees with a plain search, as routes come and go", async (t) => {
  const path = fc.array(fc.constantFrom("/a", "/ab", "/b"), { maxLength: 3 }).map((segments) => segments.join(""));
  const key = fc
    .tuple(fc.constantFrom("x.y.test", "y.test", "*.y.test", "*.test"), path)
    .map((parts) => parts.join(""));
  const request = fc.tuple(
    fc.constantFrom("x.y.test", "z.x.y.test", "y.test", "test"),
    path,
    fc.constantFrom("", "/", "?/a"),
  );
  let hits = 0;
  const property = fc.property(
    fc.array(fc.tuple(key, fc.boolean()), { size: "medium" }),
    request,
    (steps, [host, target, tail]) => {
      const table = new RouteTable();
      const keys = new Set();
      for (const [key, adds] of steps) {
        table.apply(adds ? put(key) : { op: "remove", routes: [key], address: "127.0.0.1:1" });
        if (!adds) table.apply({ op: "state", route: key, state: "gone" });
        keys[adds ? "add" : "delete"](key);
      }
      const hosts = host.split(".").map((_, index, labels) => (index ? ["*", ...labels.slice(index)].join(".") : host));
      const longestOn = (name) =>
        [...keys]
          .filter((key) => `${name}${target}/`.startsWith(`${key}/`))
          .sort()
          .at(-1);
      const expected = hosts.map(longestOn).find(Boolean) ?? null;
      hits += Number(expected !== null);
      assert.equal(matched(table, `${host.toUpperCase()}.:80`, target.toUpperCase() + tail), expected);
      assert.equal(table.size, keys.size);
      assert.equal(table.backendAt("127.0.0.1:1") !== undefined, keys.size > 0);
    },
  );
  fc.assert(property, { seed: 2, numRuns: 2000 });
  t.ok(hits > 500);
});

t.test("an empty route yields to a shorter path on its host, and one in another state does not", async (t) => {
  const state = (route, state) => ({ op: "state", route, state });
  const routes = ["*.test", "a.test", state("a.test/e", "empty"), state("a.test/r", "reserved")];
  routes.push(state("a.test/w", "awaited"), state("b.test", "empty"), state("b.test/e", "empty"));
  const table = tableOf(...routes);
  const matches = (host) => ["/e", "/r", "/w"].map((path) => matched(table, host, path));
  t.same(matches("a.test"), ["a.test", "a.test/r", "a.test/w"]);
  t.same(matches("b.test"), ["b.test/e", "b.test", "b.test"]);
});

t.test("a route keeps its options without endpoints, but they apply only while it serves", async (t) => {
  const options = { routeServiceUrl: "https://127.0.0.2/", rules: { stripPrefix: true } };
  const remove = { op: "remove", routes: ["a"], address: "127.0.0.1:1" };
  const table = tableOf("a", { op: "options", route: "a", options });
  const matchedEarlier = table.match("a", "/");
  table.apply(remove);
  const empty = table.match("a", "/");
  t.strictSame([empty.state, empty.options, empty.service], ["empty", {}, null]);
  table.apply(put("a"));
  t.match(table.match("a", "/"), { state: "serving", options, service: { authority: "127.0.0.2" } });
  table.apply({ op: "options", route: "a", options: { routeServiceUrl: "https://127.0.0.3/" } });
  t.strictSame(
    [matchedEarlier.endpoints, matchedEarlier.options.rules],
    [[], options.rules],
    "for a request under way",
  );
  table.apply(remove);
  table.apply({ op: "state", route: "a", state: "gone" });
  Array.from(table.sweep(0));
  t.same([table.size, table.objectCount], [0, 0]);
});

t.test("dot segments may not lead to another route, as any server reads them", async (t) => {
  const table = tableOf("a.test", "a.test/public", "a.test/admin");
  const ambiguous = [
    "/public/../admin",
    "/public/%2e%2E/admin",
    "/public/..%2fadmin",
    "/public/..\\admin",
    "/public/..;x/admin",
    "/public//../admin",
    "/./admin",
    "/public/..",
    "/x/../admin",
  ];
  t.same(
    ambiguous.filter((target) => matched(table, "a.test", target) !== "ambiguous"),
    [],
  );
  const harmless = [
    "/public/a/../b",
    "/public/./a",
    "/public/..a",
    "/public/.well-known",
    "/public?/../admin",
    "/public/a%2Fb",
  ];
  t.same(
    harmless.filter((target) => matched(table, "a.test", target) !== "a.test/public"),
    [],
  );
});

t.test("picking passes over the tried and the resting", async (t) => {
  for (const byLoad of [false, true]) {
    const route = tableOf(put("a", 1), put("a", 2), put("a", 3)).match("a", "/");
    const [one, two, three] = route.endpoints.map(({ backend }) => backend);
    const load = byLoad ? requestsWaiting : null;
    const picks = (tried) => new Set(Array.from({ length: 200 }, () => route.pick(load, tried, 50)?.backend.port));
    t.same(picks([]).size, 3);
    one.restsUntil = 100;
    t.same([...picks([two])], [3]);
    t.same([...picks([two, three])], [1], "a resting endpoint is better than none");
    t.same([...picks([one, two, three])], [undefined]);
    two.restsUntil = three.restsUntil = 100;
    route.pick(load, [], 50);
    t.same([one.restsUntil, two.restsUntil, three.restsUntil], [0, 0, 0], "when all rest, none does");
  }
});

t.test("least-connection adds the other workers' load to this one's", async (t) => {
  const table = tableOf(put("a", 1), put("a", 2));
  Object.assign(table.backendAt("127.0.0.1:1"), { waiting: 1, waitingElsewhere: 2 });
  Object.assign(table.backendAt("127.0.0.1:2"), { waiting: 2 });
  t.equal(table.match("a", "/").pick(requestsWaiting, [], 0).backend.port, 2);
});

t.test("a name's addresses reach its backends, whichever comes first", async (t) => {
  const resolve = (addresses) => ({ op: "resolve", name: "app.test", addresses });
  const table = tableOf(put("a", 1, "app.test"), resolve(["127.0.0.2"]), put("b", 2, "app.test"));
  const ips = () => ["app.test:1", "app.test:2"].map((address) => table.backendAt(address).ips);
  t.same(ips(), [["127.0.0.2"], ["127.0.0.2"]]);
  table.apply(resolve(["::1"]));
  t.same(ips(), [["::1"], ["::1"]]);
});

t.test("only unreserved characters are decoded, and a key is its own key", async (t) => {
  const bytes = Array.from({ length: 256 }, (_, byte) => `%${byte.toString(16).padStart(2, "0")}`);
  const decoded = bytes.map(decodeUnreserved).filter((text) => text.length === 1);
  t.equal(decoded.join(""), "-.0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz~");
  const path = fc.string({ unit: fc.constantFrom("%", "%", "3", "7", "e", "%37", "%65", "%25") });
  const isStable = (key) => routeKey(key) === key;
  fc.assert(
    fc.property(path, (text) => isStable(routeKey(`a.test/x${text}`))),
    { seed: 1, numRuns: 2000 },
  );
});
