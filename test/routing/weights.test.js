import t from "tap";
import { parseTarget, formatTarget } from "#lib/config/addresses";
import { excessOf } from "#lib/processes/master/draining/excess";
import { readAnnouncement, staticAnnouncement, writeAnnouncement } from "#lib/registry/announcement";
import { sameRegistration } from "#lib/registry/equality";
import { packRegistration, unpackRegistration } from "#lib/registry/packed/registration-text";
import { readEntry, writeEntry } from "#lib/registry/store/journal-lines";
import { requestsWaiting } from "#lib/routing/route";
import { RouteTable } from "#lib/routing/route-table";
import { hashText } from "#lib/routing/weight-classes";

const HOST = "127.0.0.1";
const put = (port, weight) => ({
  op: "put",
  routes: ["a"],
  endpoint: { host: HOST, port, weight: weight === 1 ? undefined : weight },
});
const times = (length, make) => Array.from({ length }, (_, index) => make(index));
const countsOf = (ports, size) => times(size, (index) => ports.filter((port) => port === index + 1).length);
const KEYS = times(20_000, (index) => hashText(`user-${index}`));
const placesOf = (route) => KEYS.map((key) => route.pickByKey(key, [], 0, null).spec.port);

/** Its endpoints have the ports 1, 2 and so on. */
function routeOf(weights) {
  const table = new RouteTable();
  weights.forEach((weight, index) => table.apply(put(index + 1, weight)));
  // A change to another route packs this one.
  table.apply({ ...put(1, 1), routes: ["b"] });
  const route = table.match("a", "/");
  const backendOf = (port) => table.backendAt(`${HOST}:${port}`);
  return { table, route, backendOf, turns: (count) => times(count, () => route.pick(null, [], 0).spec.port) };
}

t.test("round-robin gives each its share in every round, and spaces the turns", async (t) => {
  const turns = routeOf([6, 3, 1, 1]).turns(110);
  for (const from of [0, 5, 42]) t.same(countsOf(turns.slice(from, from + 11), 4), [6, 3, 1, 1]);
  t.notMatch(routeOf([1000, 999]).turns(5000).join(""), /111|22/);
});

t.test("a resting endpoint's turns are lost, and the others keep their proportions", async (t) => {
  const { turns, backendOf, table } = routeOf([1000, 3, 1, 1]);
  for (const port of [1, 4]) backendOf(port).restsUntil = 1;
  turns(5);
  t.same(countsOf(turns(40), 4), [0, 30, 10, 0]);
  table.apply(put(1, 1));
  table.apply(put(2, 1));
  t.same(countsOf(turns(30), 4), [10, 10, 10, 0], "a weight can be taken back");
});

t.test("least-connection keeps loads in proportion to weights", async (t) => {
  const { route, backendOf } = routeOf([3, 1]);
  const idle = countsOf(
    times(4000, () => route.pick(requestsWaiting, [], 0).spec.port),
    2,
  );
  t.ok(Math.abs(idle[0] - 3000) < 200, `with no load: ${idle}`);
  for (let sent = 0; sent < 40; sent++) route.pick(requestsWaiting, [], 0).backend.waiting++;
  t.same([backendOf(1).waiting, backendOf(2).waiting], [30, 10]);
});

t.test("a rebalance leaves each endpoint its share", async (t) => {
  const holding = (open, weight) => ({ open, sticky: 0, weight });
  t.same(excessOf([holding(30, 3), holding(10)]), [0, 0]);
  t.same(excessOf([holding(20, 3), holding(20)]), [0, 10]);
});

t.test("keys spread by weight, whatever the order in which endpoints came", async (t) => {
  const weights = [1, 1, 1, 2, 5];
  const places = placesOf(routeOf(weights).route);
  countsOf(places, 5).forEach((count, at) => t.ok(Math.abs(count / 2000 / weights[at] - 1) < 0.08, `${count}`));
  const other = new RouteTable();
  for (const port of [5, 3, 1, 4, 2]) other.apply(put(port, weights[port - 1]));
  t.equal(placesOf(other.match("a", "/")).join(), places.join());
});

t.test("only the keys of an endpoint that comes, goes, rests or changes its weight move", async (t) => {
  const { table, route, backendOf } = routeOf(times(10, () => 1));
  const movesOf = (change) => {
    const before = placesOf(route);
    change();
    return placesOf(route).flatMap((to, at) => (to === before[at] ? [] : { from: before[at], to }));
  };
  const ends = (moves, end) => [...new Set(moves.map((move) => move[end]))];
  const added = movesOf(() => table.apply(put(11, 1)));
  t.same(ends(added, "to"), [11]);
  t.ok(Math.abs(added.length - KEYS.length / 11) < 200, `${added.length} moved`);
  t.same(
    ends(
      movesOf(() => table.apply(put(2, 4))),
      "to",
    ),
    [2],
  );
  t.same(
    ends(
      movesOf(() => table.apply({ op: "remove", routes: ["a"], address: `${HOST}:3` })),
      "from",
    ),
    [3],
  );
  const rested = movesOf(() => (backendOf(4).restsUntil = 1));
  t.same([ends(rested, "from"), ends(rested, "to").length], [[4], 9]);
});

t.test("on a route with thousands of endpoints, a pick looks at a few, and all get keys", async (t) => {
  const { route } = routeOf(times(2000, (index) => 1 + (index % 2)));
  t.ok(new Set(placesOf(route)).size > 1990);
  let looks = 0;
  const fits = () => ++looks > 0;
  route.pick(null, [], 0, fits);
  t.equal(looks, 1);
  route.pickByKey(KEYS[0], [], 0, fits);
  t.ok(looks < 50, `${looks}`);
});

const read = (options) => readAnnouncement({ host: HOST, port: 1, uris: ["a"], options }, 1);

t.test("a registration's weight and health path are packed, compared and journaled", async (t) => {
  const { registration } = read({ weight: "3", health_path: "/up" });
  t.same(registration.endpoint, { host: HOST, port: 1, weight: 3, healthPath: "/up" });
  t.same(unpackRegistration(registration.address, packRegistration(registration)), registration);
  t.same(readAnnouncement(JSON.parse(writeAnnouncement(["a"], registration)), 1).registration, registration);
  for (const other of [{ weight: 3 }, { health_path: "/up" }])
    t.notOk(sameRegistration(registration, read(other).registration));
  const entry = { op: "options", route: "a", options: { balancing: "hash:cookie:Sid:1.5" } };
  t.match(readEntry(writeEntry(entry)), entry);
});

t.test("options that cannot be used, and protections, change nothing", async (t) => {
  const unusable = [
    ...[0, -1, 1.5, 1001, "many", true, [2]].map((weight) => ({ weight })),
    ...["up", "/a b", "/\r\nX: y", `/${"a".repeat(1024)}`, 7].map((path) => ({ health_path: path })),
    ...["hash", "hash:header:", "hash:header:a b", "hash:client:0.5"].map((loadbalancing) => ({ loadbalancing })),
    { access: {}, auth: { basic: "/etc/passwd" }, limits: { client_rate: 0 }, rules: {} },
  ];
  for (const options of unusable) t.strictSame(read(options), read({}), JSON.stringify(options).slice(0, 50));
});

t.test("gorouter's options select a hash", async (t) => {
  const balancingOf = (balance) =>
    read({ loadbalancing: "hash", hash_header: "X-Id", hash_balance: balance }).balancing;
  for (const balance of [1.25, "1.25"]) t.equal(balancingOf(balance), "hash:header:x-id:1.25");
  for (const balance of [undefined, null, 0, "0", 0.5, "x"]) t.equal(balancingOf(balance), "hash:header:x-id");
});

t.test("a target may end in a weight", async (t) => {
  for (const text of ["10.0.0.1:80*3", "https://[::1]:443*3", "unix:/run/a.sock*3"]) {
    t.equal(formatTarget(parseTarget(text)), text);
    t.equal(staticAnnouncement("a", parseTarget(text)).registration.endpoint.weight, 3);
  }
  for (const text of ["a:80*0", "a:80*1001", "a:80*", "a:80*1.5"]) t.equal(parseTarget(text), null);
});
