import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { readAnnouncement } from "#lib/registry/announcement";
import { MessageReader } from "#lib/registry/bus/message-reader";
import { listRoutes } from "#lib/registry/listing";
import { Registry } from "#lib/registry/registry";
import { writeEntry } from "#lib/registry/store/journal-lines";

const TTL = 60_000;
const bodyOf = (fields) => JSON.stringify({ host: "10.0.0.1", port: 80, uris: ["a.test"], ...fields });

function setUp({ knowsDigests = true } = {}) {
  const seen = { events: [], parsed: 0, badUris: 0 };
  const registry = new Registry(TTL, {
    change: (change) => seen.events.push(JSON.stringify(change)),
    record: (entry) => seen.events.push(writeEntry(entry)),
    name() {},
  });
  const register = registry.register.bind(registry);
  registry.register = (...parts) => ++seen.parsed && register(...parts);
  if (!knowsDigests) registry.renew = () => false;
  const reader = new MessageReader(DEFAULT_SETTINGS, registry, () => seen.badUris++);
  const hear = (text, now = 0) => reader.register(Buffer.from(text), now);
  return { registry, reader, seen, hear, listing: () => JSON.parse([...listRoutes(registry)].join("")) };
}

t.test("a message that comes again renews all of its routes unread, whatever its time stamp", async (t) => {
  const { registry, seen, hear } = setUp();
  const uris = ["a.test", "b.test", "a.test"];
  for (const [at, stamp] of [7, 1_700_000_000_000_000, 12].entries()) {
    hear(bodyOf({ uris, endpoint_updated_at_ns: stamp, app: "x" }), at * 1000);
  }
  t.equal(seen.parsed, 1);
  t.equal(registry.expire("bus", TTL + 1999), 0);
  t.equal(registry.expire("bus", TTL + 2000), 2);
});

t.test("digits that only look like the time stamp are read", async (t) => {
  for (const name of ["endpoint_updated_at_ns", 'x"endpoint_updated_at_ns']) {
    const { hear, listing } = setUp();
    for (const value of [1, 2]) hear(bodyOf({ tags: { [name]: value }, endpoint_updated_at_ns: 5 }));
    t.strictSame(listing()["a.test"][0].tags, { [name]: "2" });
  }
  const { hear } = setUp();
  const body = bodyOf({ endpoint_updated_at_ns: 17 });
  hear(body);
  for (const stamp of ["07", ""]) t.throws(() => hear(body.replace("17", stamp)), /not JSON/);
});

t.test("a bad URI is counted in every heartbeat", async (t) => {
  const { seen, hear } = setUp();
  for (let beat = 0; beat < 3; beat++) hear(bodyOf({ uris: ["a.test", "not a URI"] }));
  t.equal(seen.badUris, 3);
});

t.test("a message has the same effect by its digest as when it is read, whatever came between", async (t) => {
  const fields = fc.record({
    uris: fc.array(fc.constantFrom("a.test", "b.test"), { minLength: 1, maxLength: 2 }),
    host: fc.constantFrom("10.0.0.1", "10.0.0.2"),
    tls_port: fc.constantFrom(0, 80),
    app: fc.constantFrom("x", "y"),
    options: fc.constantFrom(null, { loadbalancing: "least-connection" }, { loadbalancing: "round-robin" }),
    route_service_url: fc.constantFrom(null, "https://10.0.0.9"),
  });
  const actions = {
    register: ({ hear }, body, now) => hear(body, now),
    unregister: ({ reader }, body) => reader.unregister(Buffer.from(body)),
    lease: ({ registry }, body, now) => registry.register("lease", readAnnouncement(JSON.parse(body), 2), now),
    evict: ({ registry }) => registry.evict("a.test", { host: "10.0.0.1", port: 80, tls: {} }),
    restart: ({ registry }, _body, now) => registry.restore({ op: "restarted" }, now),
  };
  const action = fc.oneof({ arbitrary: fc.constant("register"), weight: 3 }, fc.constantFrom(...Object.keys(actions)));
  const script = fc.array(fc.tuple(action, fc.nat(2)), { maxLength: 40, size: "max" });
  let unread = 0;
  const holds = (messages, steps) => {
    const worlds = [setUp(), setUp({ knowsDigests: false })];
    for (const [step, [name, index]] of steps.entries()) {
      for (const world of worlds) {
        actions[name](world, bodyOf(messages[index]), step * 10_000);
        for (const source of ["bus", "lease"]) world.registry.expire(source, step * 10_000);
      }
      assert.deepEqual(worlds[0].seen.events.splice(0), worlds[1].seen.events.splice(0));
    }
    assert.deepEqual(worlds[0].listing(), worlds[1].listing());
    unread += worlds[1].seen.parsed - worlds[0].seen.parsed;
  };
  fc.assert(fc.property(fc.tuple(fields, fields, fields), script, holds), { seed: 4, numRuns: 200 });
  t.ok(unread > 500, `${unread} messages went unread`);
});
