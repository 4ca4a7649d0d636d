import assert from "node:assert/strict";
import fc from "fast-check";
import t from "tap";
import { DEFAULT_PROXY_SETTINGS } from "#lib/config/settings";
import { Attempts } from "#lib/proxy/upstream/attempts";
import { isOnRoute } from "#lib/proxy/instance-target";
import { requestsWaiting } from "#lib/routing/route";
import { RouteTable } from "#lib/routing/route-table";

const HOST = "127.0.0.1";
const put = (port, instanceId = `id${port}`) => ({
  op: "put",
  routes: ["a"],
  endpoint: { host: HOST, port, instanceId, instanceIndex: `${port}` },
});
const remove = (port) => ({ op: "remove", routes: ["a"], address: `${HOST}:${port}` });
const idOf = ({ spec }) => spec.instanceId;

function routeOf(size) {
  const table = new RouteTable();
  for (let port = 1; port <= size; port++) table.apply(put(port));
  return { table, route: table.match("a", "/") };
}

t.test("no change and no pick goes through the endpoints of a large route", async (t) => {
  const { table, route } = routeOf(5000);
  const begin = (settings, plan) => () => {
    const webSockets = { of: () => 1 };
    const proxy = {
      settings: { ...DEFAULT_PROXY_SETTINGS, ...settings },
      table,
      loads: { backends: new Set() },
      webSockets,
    };
    Attempts.begin(proxy, {
      route,
      options: route.options,
      prefers: null,
      pin: null,
      outside: null,
      fits: null,
      request: { upgrade: null },
      ...plan,
    });
  };
  const instance = { instanceIndex: "4000", fits: ({ spec }) => spec.port === 4000 };
  const idOf = ({ spec }) => spec.instanceId;
  const picks = {
    "least-connection": begin({ balancing: "least-connection" }),
    "a WebSocket": begin({}, { request: { upgrade: "websocket" } }),
    "a pin": begin({}, { pin: { label: idOf, value: "id4000" } }),
    "a pin to an instance that has gone": begin({}, { pin: { label: idOf, value: "gone" } }),
    "one instance": begin({}, instance),
    "whether an instance is there": () => isOnRoute({ index: "4000", fits: instance.fits }, route),
    "a zone that has none": begin({ preferZone: true }),
  };
  for (const makeIndex of Object.values(picks)) makeIndex();

  const touched = new Set();
  for (const endpoint of route.endpoints) {
    for (const [key, value] of Object.entries(endpoint)) {
      Object.defineProperty(endpoint, key, { get: () => touched.add(endpoint) && value });
    }
  }
  const changes = { "a put": () => table.apply(put(4500, "next")), "a removal": () => table.apply(remove(4600)) };
  for (const [name, work] of Object.entries({ ...picks, ...changes })) {
    touched.clear();
    work();
    t.ok(touched.size > 0 && touched.size <= 101, `${name}: ${touched.size}`);
  }
});

t.test("a route holds what was put and not removed, as it grows large and small", async (t) => {
  const change = fc.tuple(fc.integer({ min: 80, max: 120 }), fc.constantFrom("x", "y", "z", null, null));
  const property = fc.property(fc.array(change, { maxLength: 150, size: "max" }), (changes) => {
    const { table, route } = routeOf(99);
    const model = new Map(route.endpoints.map(({ spec }) => [spec.port, spec.instanceId]));
    for (const [port, id] of changes) {
      table.apply(id === null ? remove(port) : put(port, id));
      if (id === null) model.delete(port);
      else model.set(port, id);
      for (const wanted of ["x", "y", "z"]) {
        const found = route.find(idOf, wanted, ({ spec }) => spec.port === port);
        assert.equal(found !== null, id === wanted);
      }
      const { spec } = route.pick((endpoint) => (endpoint.spec.port < 80 ? 1 : 0), [], 0);
      assert.equal(spec.instanceId, model.get(spec.port));
    }
    assert.equal(route.endpoints.length, model.size);
    assert.deepEqual(new Map(route.endpoints.map(({ spec }) => [spec.port, spec.instanceId])), model);
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 40 }));
});

t.test("load stays even on a large route, and a new endpoint soon catches up", async (t) => {
  const { table, route } = routeOf(1000);
  const send = (count) => {
    for (let sent = 0; sent < count; sent++) route.pick(requestsWaiting, [], 0).backend.waiting++;
  };
  send(20_000);
  t.ok(route.endpoints.every(({ backend }) => Math.abs(backend.waiting - 20) <= 1));
  table.apply(put(1001));
  send(1000 / 100 + 20);
  t.ok(table.backendAt(`${HOST}:1001`).waiting >= 19);
});

t.test("the only endpoint that fits is found, however far off it is", async (t) => {
  const { route } = routeOf(1000);
  for (const port of [1, 500, 1000])
    t.equal(route.pick(requestsWaiting, [], 0, ({ spec }) => spec.port === port).spec.port, port);
});
