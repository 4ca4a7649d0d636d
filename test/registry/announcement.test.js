import fc from "fast-check";
import t from "tap";
import {
  BadMessage,
  readAnnouncement,
  readWithdrawal,
  staticAnnouncement,
  writeAnnouncement,
} from "#lib/registry/announcement";
import { unpackTags } from "#lib/registry/tags";

const BASE = { host: "10.0.0.5", port: 61001, uris: ["a.test"] };
const read = (fields) => readAnnouncement({ ...BASE, ...fields }, 3);

t.test("reads a message of the 2012 DEA", async (t) => {
  const { routes, registration } = read({ dea: "0-9f2c", app: 42, tags: { runtime: "node08", framework: null } });
  t.strictSame(routes, ["a.test"]);
  t.strictSame(registration.endpoint, { host: "10.0.0.5", port: 61001, app: "42" });
  t.strictSame(unpackTags(registration), { runtime: "node08" });
});

t.test("a process id that is not text is read as the saved table will give it back", async (t) => {
  for (const id of [7, true]) t.equal(read({ tags: { process_id: id } }).registration.endpoint.processId, `${id}`);
});

t.test("reads a message of the route-emitter", async (t) => {
  const announcement = read({
    tls_port: 61002,
    uris: ["A.Test/V1/"],
    private_instance_id: "6f1e",
    private_instance_index: "0",
    server_cert_domain_san: "6f1e",
    protocol: "http2",
    route_service_url: "https://guard.test/check",
    options: { loadbalancing: "least-connection" },
    endpoint_updated_at_ns: 1.7e18,
  });
  t.strictSame(announcement.routes, ["a.test/v1"]);
  t.equal(announcement.registration.address, "10.0.0.5:61002");
  t.strictSame(announcement.registration.endpoint, {
    host: "10.0.0.5",
    port: 61002,
    tls: { serverName: "6f1e" },
    protocol: "http2",
    instanceId: "6f1e",
    instanceIndex: "0",
  });
  t.match(announcement, { balancing: "least-connection", routeServiceUrl: "https://guard.test/check" });
});

t.test("takes each spelling that publishers use", async (t) => {
  const address = (fields) => read(fields).registration.address;
  t.equal(address({ port: "8080" }), "10.0.0.5:8080");
  t.equal(address({ port: undefined, tls_port: 443, tags: null }), "10.0.0.5:443");
  t.equal(address({ tls_port: 0, route_service_url: "", protocol: "", options: null }), "10.0.0.5:61001");
  t.equal(address({ host: "App_1.Internal" }), "app_1.internal:61001");
  t.equal(address({ host: "[FD00:0::1]" }), "[fd00::1]:61001");
  t.equal(address({ host: "fd00::0:1" }), "[fd00::1]:61001");
  t.strictSame(read({ uris: null }).routes, []);
  t.equal(read({ options: { loadbalancing: "hash" } }).balancing, undefined);
  t.strictSame(unpackTags(read({ tags: { a: "x\0y", b: 1, c: true } }).registration), {
    a: "x\0y",
    b: "1",
    c: "true",
  });
});

t.test("refuses a bad message, naming the field", async (t) => {
  const cases = [
    [{ host: undefined }, /host/],
    [{ host: "a b" }, /host/],
    [{ host: "10.0.0.256" }, /host/],
    [{ host: "0x7f000001" }, /host/],
    [{ host: "\u212a.test" }, /host/],
    [{ host: "10.0.0.5:80" }, /host/],
    [{ port: 0 }, /port/],
    [{ port: 65536 }, /port/],
    [{ port: 80.5 }, /port/],
    [{ port: [80] }, /port/],
    [{ tls_port: "x" }, /tls_port/],
    [{ uris: undefined }, /uris/],
    [{ uris: "a.test" }, /uris/],
    [{ uris: ["a.test", "b test"] }, /"b test"/],
    [{ uris: [7] }, /URI/],
    [{ uris: ["a", "b", "c", "d"] }, /bus.max_names, 3/],
    [{ uris: ["a.test/".padEnd(2049, "p")] }, /longer than 2048/],
    [{ route_service_url: "https://a.test/".padEnd(2049, "p") }, /route_service_url is longer than 2048/],
    [{ app: "x\r\nSet-Cookie: a" }, /app/],
    [{ private_instance_id: "é" }, /private_instance_id/],
    [{ private_instance_id: "x".repeat(257) }, /private_instance_id/],
    [{ private_instance_index: {} }, /private_instance_index/],
    [{ tags: [] }, /tags/],
    [{ tags: { a: {} } }, /tag/],
    [{ protocol: {} }, /protocol/],
    [{ route_service_url: "http://guard.test" }, /route_service_url/],
    [{ stale_threshold_in_seconds: "soon" }, /stale_threshold/],
  ];
  for (const [fields, cause] of cases) t.throws(() => read(fields), cause, JSON.stringify(fields).slice(0, 60));
  for (const body of [null, [], "text", 1]) t.throws(() => readAnnouncement(body, 3), /not a JSON object/);
});

t.test("keys are read in any letter case, but for those of tags", async (t) => {
  const fields = { HOST: "10.0.0.6", Tls_Port: 1, Uris: ["b.test"], Port: null, Tags: { Name: "x" } };
  const more = { "Route_\u017fervice_URL": "https://guard.test", Options: { LoadBalancing: "least-connection" } };
  const announcement = read({ ...fields, ...more });
  t.match(announcement, { routes: ["b.test"], routeServiceUrl: "https://guard.test", balancing: "least-connection" });
  t.strictSame(unpackTags(announcement.registration), { Name: "x" });
  t.strictSame(readWithdrawal({ ...BASE, ...fields }, 3), { routes: ["b.test"], address: "10.0.0.6:1" });
  t.equal(read({ Port: null }).registration.address, "10.0.0.5:61001");
});

t.test("any protocol but http2 is HTTP/1.1, except in a static route", async (t) => {
  for (const protocol of ["http", "HTTP/1.1"]) t.equal(read({ protocol }).registration.endpoint.protocol, undefined);
  t.throws(() => staticAnnouncement("a.test", { ...BASE, protocol: "gopher" }), /protocol/);
});

t.test("a reader that asks for it gets the good URIs of a list that has bad ones", async (t) => {
  for (const reader of [readAnnouncement, readWithdrawal]) {
    const faults = [];
    const routesOf = (uris) => reader({ ...BASE, uris }, 9, true, (fault) => faults.push(fault.message)).routes;
    t.strictSame(routesOf(["a.test", "b test", null, "é.test", "c.test"]), ["a.test", "c.test"]);
    t.throws(() => routesOf(["b test"]), /"b test"/);
    t.match(faults, { length: 1, 0: /"b test"/ });
  }
});

t.test("any part of a route policy counts, however it is written", async (t) => {
  const scopeOf = (options) => read({ options }).registration.policyScope;
  t.equal(scopeOf({ Route_Policy_Scope: "org" }), "org");
  for (const options of [{ route_policy_sources: "cf:any" }, { route_policy_scope: ["org"] }]) {
    t.equal(scopeOf(options), "unknown");
  }
  t.equal(scopeOf({ route_policy_scope: "", route_policy_sources: null, hash_header: "X" }), undefined);
});

t.test("a refusal does not repeat a URI's secrets", async (t) => {
  t.throws(() => read({ uris: ["https://me:secret@a.test/?key=secret"] }), { message: /^"https:\/\/…a\.test\/…" / });
});

t.test("an unregistration is read for its identity alone", async (t) => {
  t.strictSame(readWithdrawal({ ...BASE, tls_port: 1, tags: 5, route_service_url: "x" }, 3), {
    routes: ["a.test"],
    address: "10.0.0.5:1",
  });
});

t.test("any message is either refused, or is safe in headers and survives the journal", async (t) => {
  const value = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.string({ unit: "binary" }), fc.string(), fc.nat(70_000));
  const names = ["host", "tls_port", "app", "private_instance_id", "server_cert_domain_san", "availability_zone"];
  const field = fc.oneof(
    fc.tuple(fc.constantFrom(...names, "stale_threshold_in_seconds", "tags", "uris"), value),
    fc.tuple(
      fc.constant("uris"),
      fc.array(
        fc.webPath().map((path) => `a.test${path}`),
        { maxLength: 3 },
      ),
    ),
  );
  let accepted = 0;
  const holds = (fields) => {
    let announcement;
    try {
      announcement = read(Object.fromEntries(fields));
    } catch (error) {
      return error instanceof BadMessage;
    }
    accepted++;
    const { routes, registration } = announcement;
    const { tls, ...plain } = registration.endpoint;
    const again = readAnnouncement(JSON.parse(writeAnnouncement(routes, registration)), 3);
    const safe = Object.values({ ...plain, ...tls }).every((text) => /^[\x20-\x7e]{1,256}$/.test(text));
    return safe && JSON.stringify(again) === JSON.stringify(announcement);
  };
  fc.assert(fc.property(fc.array(field, { maxLength: 3 }), holds), { seed: 1, numRuns: 3000 });
  t.ok(accepted > 500);
});
