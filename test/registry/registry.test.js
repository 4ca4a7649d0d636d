import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { readAnnouncement } from "#lib/registry/announcement";
import { readEntry, writeEntry } from "#lib/registry/store/journal-lines";
import { listRoutes } from "#lib/registry/listing";
import { Registry } from "#lib/registry/registry";
import { formatAddress } from "#lib/routing/changes";

const TTL = 120_000;
const ADDRESS = "10.0.0.1:80";

function setUp() {
  const seen = { changes: [], entries: [], names: [] };
  const registry = new Registry(TTL, {
    change: (change) => seen.changes.push(change),
    record: (entry) => seen.entries.push(entry),
    name: (...event) => seen.names.push(event),
  });
  return {
    registry,
    seen,
    register(source, fields, now = 0) {
      registry.register(source, readAnnouncement({ host: "10.0.0.1", port: 80, uris: ["a.test"], ...fields }, 9), now);
    },
    unregister: (source, address = ADDRESS, route = "a.test") =>
      registry.unregister(source, { routes: [route], address }),
    listing: () => JSON.parse([...listRoutes(registry)].join("")),
  };
}

t.test("a heartbeat that changes nothing reaches neither workers nor disk", async (t) => {
  const { register, seen } = setUp();
  const options = { loadbalancing: "least-connection" };
  register("bus", { tags: { a: "1", b: "2" }, options });
  seen.changes.length = seen.entries.length = 0;
  register("bus", { tags: { b: "2", a: "1" }, options, endpoint_updated_at_ns: 5 }, 1000);
  t.strictSame([seen.changes, seen.entries], [[], []]);
  register("bus", { tags: { a: "new" } }, 2000);
  t.strictSame([seen.changes.length, seen.entries.length], [0, 1], "workers have no use for tags");
  register("bus", { tags: { a: "new" }, private_instance_id: "i" }, 3000);
  t.match(seen.changes, [{ op: "put", endpoint: { instanceId: "i" } }]);
});

t.test("each endpoint expires by its own TTL, capped by the router's", async (t) => {
  const { registry, register, listing } = setUp();
  register("bus", { uris: ["short.test"], stale_threshold_in_seconds: 5 });
  register("bus", { uris: ["long.test"], stale_threshold_in_seconds: 999 });
  register("bus", { uris: ["renewed.test", "plain.test"] });
  register("bus", { uris: ["renewed.test"] }, 60_000);
  register("bus", { uris: ["tls.test"], tls_port: 443 });
  register("config", { uris: ["config.test"] });
  register("lease", { uris: ["lease.test"] });
  t.equal(registry.lifetimes.hasDue("bus", 4999), false);
  t.equal(registry.expire("bus", 5000), 1);
  t.equal(registry.expire("bus", TTL - 1), 0);
  t.equal(registry.expire("bus", TTL), 2);
  t.strictSame(Object.keys(listing()), ["renewed.test", "tls.test", "config.test", "lease.test"]);
  t.equal(registry.expire("bus", 1e9) + registry.expire("lease", 1e9), 2);
  t.strictSame(Object.keys(listing()), ["tls.test", "config.test"]);
});

t.test("a changed TTL and a restarted clock both take effect", async (t) => {
  const { registry, register } = setUp();
  register("bus", { stale_threshold_in_seconds: 5 });
  register("bus", {}, 1000);
  t.equal(registry.expire("bus", 10_000), 0);
  registry.lifetimes.restartClocks("bus", 500_000);
  t.equal(registry.expire("bus", 500_000 + TTL - 1), 0);
  t.equal(registry.expire("bus", 500_000 + TTL), 1);
});

t.test("an endpoint stays until the last source lets go", async (t) => {
  const { register, unregister, listing, seen } = setUp();
  for (const source of ["bus", "config", "lease", "added"]) register(source, {});
  for (const source of ["config", "added", "lease", "bus"]) {
    t.match(listing(), { "a.test": [{ source }] });
    t.equal(seen.changes.length, 1);
    unregister(source);
  }
  t.strictSame(seen.changes[1], { op: "remove", routes: ["a.test"], address: ADDRESS });
  t.strictSame(listing(), {});
});

t.test("balancing stays until it is changed; the route service follows the latest message", async (t) => {
  const { registry, register, unregister } = setUp();
  const options = () => ({
    balancing: undefined,
    ...JSON.parse(JSON.stringify(registry.routes.get("a.test").options)),
  });
  register("added", { port: 1 });
  register("bus", { options: { loadbalancing: "least-connection" }, route_service_url: "https://s.test" });
  register("lease", { port: 81 });
  t.strictSame(options(), { balancing: "least-connection", routeServiceUrl: "https://s.test" });
  register("bus", { options: { loadbalancing: "unheard-of" } });
  t.strictSame(options(), { balancing: "least-connection" });
  registry.configure("a.test", { balancing: "round-robin" });
  t.strictSame(options(), { balancing: "round-robin" });
  registry.configure("a.test", {});
  unregister("bus");
  unregister("lease", "10.0.0.1:81");
  t.strictSame(options(), { balancing: undefined }, "they lapse with the last registration");
});

t.test("counts the uses of backends' and route services' names", async (t) => {
  const { register, unregister, seen } = setUp();
  const uses = (wanted) => seen.names.reduce((sum, [name, used]) => sum + (name === wanted) * (used ? 1 : -1), 0);
  register("bus", { host: "db.test", uris: ["a.test", "b.test"], route_service_url: "https://One.test:8443/x" });
  unregister("bus", "db.test:80");
  t.strictSame([uses("db.test"), uses("one.test")], [1, 1]);
  register("bus", { host: "db.test", uris: ["b.test"], route_service_url: "https://two.test" });
  t.strictSame([uses("one.test"), uses("two.test")], [0, 1]);
  unregister("bus", "db.test:80", "b.test");
  t.strictSame([uses("db.test"), uses("two.test")], [0, 0]);
  seen.names.length = 0;
  register("bus", { route_service_url: "https://[2001:db8::1]/" });
  t.strictSame(seen.names, [], "an address is no name");
});

t.test("lists routes as gorouter does", async (t) => {
  const { register, listing } = setUp();
  register("added", { uris: ["__proto__"] });
  register("bus", {
    tls_port: 443,
    server_cert_domain_san: "san",
    private_instance_id: "id",
    availability_zone: "z1",
    isolation_segment: "blue",
    route_service_url: "https://me:secret@s.test/x?key=secret",
    options: { loadbalancing: "round-robin" },
    tags: { note: '"\n' },
  });
  const [[name, [plain]], [, [full]]] = Object.entries(listing());
  t.equal(name, "__proto__");
  const common = { availability_zone: "", protocol: "http1" };
  t.strictSame(plain, { ...common, address: ADDRESS, tls: false, ttl: 0, tags: {}, source: "added" });
  t.strictSame(full, {
    address: "10.0.0.1:443",
    availability_zone: "z1",
    protocol: "http1",
    tls: true,
    ttl: 120,
    tags: { note: '"\n' },
    source: "bus",
    route_service_url: "https://redacted@s.test/x?redacted",
    isolation_segment: "blue",
    private_instance_id: "id",
    server_cert_domain_san: "san",
    load_balancing_algorithm: "round-robin",
  });
});

/** The table that a worker would build, which fails on any change that makes no sense for it. */
function applyChanges(changes) {
  const table = {};
  for (const { op, routes, route, endpoint, address, options } of changes) {
    if (op === "options") table[route].options = JSON.parse(JSON.stringify(options));
    for (const key of routes ?? []) {
      if (op === "put") {
        (table[key] ??= { endpoints: {}, options: {} }).endpoints[formatAddress(endpoint.host, endpoint.port)] =
          endpoint;
        continue;
      }
      assert.ok(table[key].endpoints[address]);
      delete table[key].endpoints[address];
      if (Object.keys(table[key].endpoints).length === 0) delete table[key];
    }
  }
  return table;
}

function steps(sources) {
  const fields = fc.record({
    uris: fc.array(fc.constantFrom("a.test", "b.test//"), { minLength: 1, maxLength: 2 }),
    host: fc.constantFrom("10.0.0.1", "::1"),
    app: fc.constantFrom("x", "y"),
    options: fc.constantFrom(null, { loadbalancing: "least-connection" }),
    route_service_url: fc.constantFrom(null, "https://s.test"),
  });
  const step = fc.tuple(fc.constantFrom("register", "unregister", "expire"), fc.constantFrom(...sources), fields);
  return fc.array(step, { maxLength: 40, size: "max" });
}

function play({ registry, register }, [action, source, fields], index) {
  const now = index * 10_000;
  const { routes, registration } = readAnnouncement({ port: 80, ...fields }, 9);
  if (action === "register") register(source, fields, now);
  else if (action === "unregister") registry.unregister(source, { routes, address: registration.address });
  else registry.expire("bus", now);
}

t.test("a worker that follows the changes has the table that a new worker is given", async (t) => {
  const holds = (script) => {
    const world = setUp();
    script.forEach((step, index) => play(world, step, index));
    assert.deepEqual(applyChanges(world.seen.changes), applyChanges(world.registry.table()));
  };
  t.doesNotThrow(() => fc.assert(fc.property(steps(["bus", "lease", "added"]), holds), { seed: 2, numRuns: 500 }));
});

t.test("a snapshot taken amid changes, followed by those changes, restores the table", async (t) => {
  const holds = (before, during) => {
    const world = setUp();
    before.forEach((step, index) => play(world, step, index));
    world.seen.entries.length = 0;
    const walk = world.registry.journalEntries();
    const snapshot = [];
    during.forEach((step, index) => {
      play(world, step, before.length + index);
      const next = index % 3 === 0 && walk.next().value;
      if (next) snapshot.push(next);
    });
    const heir = setUp();
    for (const entry of [...snapshot, ...walk, ...world.seen.entries])
      heir.registry.restore(readEntry(writeEntry(entry)), 0);
    assert.deepEqual(applyChanges(heir.registry.table()), applyChanges(world.registry.table()));
    assert.equal(heir.registry.liveBindings, world.registry.liveBindings);
  };
  const live = steps(["bus", "lease"]);
  t.doesNotThrow(() => fc.assert(fc.property(live, live, holds), { seed: 3, numRuns: 1000 }));
});
