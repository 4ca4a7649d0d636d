import assert from "node:assert/strict";
import t from "tap";
import { readAnnouncement, staticAnnouncement } from "#lib/registry/announcement";
import { TextPool } from "#lib/registry/packed/text-pool";
import { Registry } from "#lib/registry/registry";

const NO_EVENTS = { change() {}, record() {}, name() {} };
const announcement = (fields) => readAnnouncement({ host: "10.0.0.1", port: 80, uris: ["a.test"], ...fields }, 9);

t.test("a pool gives back every text through much change, and then its memory", async (t) => {
  let seed = 11;
  const below = (limit) => (seed = (seed * 48_271) % 2_147_483_647) % limit;
  const textOf = (number) => `${number}${"é€x"[number % 3].repeat(number % 997 === 0 ? 70_000 : number % 300)}`;
  const pool = new TextPool();
  const ids = new Map();
  for (let step = 0; step < 30_000; step++) {
    const text = textOf(below(10_000));
    assert.equal(pool.find(text), ids.get(text) ?? 0);
    if (!ids.has(text)) ids.set(text, pool.add(text));
    else if (pool.release(ids.get(text))) ids.delete(text);
  }
  t.ok([...ids].every(([text, id]) => pool.textOf(id) === text));
  const bytes = [...ids.keys()].reduce((sum, text) => sum + Buffer.byteLength(text) + 8, 0);
  t.ok(pool.byteLength < 1.6 * bytes, `${pool.byteLength} bytes hold ${bytes}`);
  for (const id of ids.values()) pool.release(id);
  t.strictSame([pool.ids.size, pool.byteLength], [0, 65_536]);
});

t.test("a registration comes back as it was given", async (t) => {
  const odd = 'a\n"\\\0\ud800é';
  const given = [
    announcement({}),
    announcement({ host: "unix" }),
    announcement({ host: "fd00::1", tls_port: 443, server_cert_domain_san: "b", protocol: "http2", app: "x" }),
    announcement({ availability_zone: odd, isolation_segment: odd, tags: { [odd]: odd, process_id: 1 } }),
    announcement({ stale_threshold_in_seconds: 5, options: { route_policy_scope: "org" } }),
    staticAnnouncement("a.test", { host: "unix:/a:1", port: 0 }),
  ];
  for (const { routes, registration } of given) {
    const registry = new Registry(1, NO_EVENTS);
    registry.register("added", { routes, registration }, 0);
    t.strictSame(registry.routes.get("a.test").primary(registration.address).registration, registration);
  }
});

t.test("a walk meets no route twice, and none that has gone", async (t) => {
  const registry = new Registry(1, NO_EVENTS);
  const register = (uri) => registry.register("bus", announcement({ uris: [uri] }), 0);
  for (const uri of ["a.test", "b.test", "c.test"]) register(uri);
  const walk = registry.routes.keys();
  const first = walk.next().value;
  for (const uri of ["a.test", "b.test"]) registry.withdraw("bus", uri, "10.0.0.1:80");
  register("a.test");
  t.strictSame([first, ...walk], ["a.test", "c.test"]);
  t.has(registry.routes, { size: 2, pairs: 2, addresses: 1 });
});

t.test("expiry can be taken a few endpoints at a time", async (t) => {
  const registry = new Registry(1000, NO_EVENTS);
  for (let port = 1; port <= 1200; port++) registry.register("bus", announcement({ port }), port % 2);
  t.strictSame(
    [400, 400, 400].map((most) => registry.expire("bus", 1000, most)),
    [400, 200, 0],
  );
  t.equal(registry.routes.get("a.test").size, 600);
});
