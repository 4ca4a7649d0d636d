import assert from "node:assert/strict";
import { isIP } from "node:net";
import { uriOf } from "#lib/registry/announcement";
import { Forbidden } from "#lib/registry/forbidden";
import { BackendValidator } from "#lib/registry/backend-validator";
import { encodeEntry, readEntry } from "#lib/registry/store/journal-lines";
import { listRoutes } from "#lib/registry/listing";
import { Registry } from "#lib/registry/registry";
import { splitKey } from "#lib/routing/route-key";
import { RouteTable } from "#lib/routing/route-table";

export const ROUTE_TTL = 120_000;
export const STATUS_PORT = 8082;
const FORBIDDEN = new Forbidden(["169.254.0.0/16", "fe80::/10"], [{ address: "::", port: STATUS_PORT }], () => []);
const HEADER_SAFE = /^[!-~]([ -~]*[!-~])?$/;

export const MESSAGE = {
  host: "192.0.2.1",
  port: 8080,
  uris: ["a.test", "*.b.test/path/"],
  app: "app",
  private_instance_id: "one",
  private_instance_index: 0,
  availability_zone: "near",
  isolation_segment: "segment",
  stale_threshold_in_seconds: 30,
  tags: { process_id: "web", component: 1 },
  options: { loadbalancing: "least-connection" },
  route_service_url: "https://user@service.test:8443/a?b",
};
export const TLS_FIELDS = { tls_port: 443, server_cert_domain_san: "san", protocol: "http2" };

export const MESSAGE_WORDS = [
  ...Object.keys({ ...MESSAGE, ...TLS_FIELDS, drain_over_ms: 0, process_id: 0 }),
  ...["__proto__", "toString", "/", "//", "/..", "%2e", "*", "*.", ".", ":80", "::", "[", "]", "?", "@", "#", "\r\n"],
  ...["\\u0000", "\\ud800", "\xe2\x84\xaa", "\xe2\x80\xa8", "0x", "xn--", "unix:", "https://", "1e999", "{", "}", '"'],
];

export const MESSAGE_VALUES = [
  ...[null, true, false, 0, -1, 1, 1.5, 80, STATUS_PORT, 65_535, 65_536, 1e21, 1e308, "", "80", [], {}, [[]], [null]],
  ...["a.test", "A.test.:80/B", "*", "192.0.2.2", "169.254.0.1", "::ffff:169.254.0.1", "[2001:DB8::1]", "0.0.0.0"],
  ...["::", "127.0.0.1", "own.test", "unix:/a", "http1", "http2", "round-robin", "near", "x".repeat(257), "\ud800"],
  ...["https://169.254.0.1/", `https://[::1]:${STATUS_PORT}`, `https://own.test:${STATUS_PORT}`, "https://a.test"],
  ...[["a.test", "a.test"], { toString: 1 }],
];

const asSent = (value) => JSON.parse(JSON.stringify(value));

/** A real registry, with all that hears of its changes: a worker's table, the journal, and the uses of names. */
export class Registrar {
  table = new RouteTable();
  journal = [];
  names = new Map();

  constructor() {
    const validator = new BackendValidator((name) => (name === "own.test" ? ["127.0.0.1"] : []));
    validator.forbidden = FORBIDDEN;
    const events = {
      change: (change) => this.table.apply(asSent(change)),
      record: (entry) => this.journal.push(entry),
      name: (name, isUsed) => this.names.set(name, (this.names.get(name) ?? 0) + (isUsed ? 1 : -1)),
    };
    this.registry = new Registry(ROUTE_TTL, events, "near", validator);
  }

  /** @returns {import("#lib/registry/route").Binding[]} */
  bindings() {
    return [...this.registry.routes.values()].flatMap((route) => [...route.bindings()]);
  }

  /** @returns {object} what `/routes` shows, and what workers are told, in no order */
  view() {
    const listed = JSON.parse([...listRoutes(this.registry)].join(""));
    return new Map(
      Array.from(this.registry.routes.values(), (route) => [
        route.key,
        Object.fromEntries(
          listed[route.key].map((one) => [one.address, [one, route.primary(one.address).registration.endpoint]]),
        ),
      ]),
    );
  }

  /** Both a worker that heard every change and one that starts now must hold what the registry does. */
  assertWorkersAgree() {
    const fresh = new RouteTable();
    for (const change of this.registry.table()) fresh.apply(asSent(change));
    for (const table of [this.table, fresh]) {
      assert.equal(table.size, this.registry.routes.size);
      for (const route of this.registry.routes.values()) {
        const { endpoints, options } = table.routes.use(route.key);
        const held = [...route.endpoints()].map(({ registration }) => [
          registration.address,
          asSent(registration.endpoint),
        ]);
        assert.deepEqual(new Map(endpoints.map(({ backend, spec }) => [backend.address, asSent(spec)])), new Map(held));
        assert.deepEqual(asSent({ ...options, service: undefined }), asSent(route.options));
      }
    }
    for (const { route, registration } of this.bindings()) {
      const { host, port, app, instanceId, instanceIndex, processId, tls } = registration.endpoint;
      for (const text of [route.key, host, app, instanceId, instanceIndex, processId, tls?.serverName]) {
        if (typeof text === "string") assert.match(text, HEADER_SAFE);
      }
      assert.ok(Number.isInteger(port) && port > 0 && port <= 0xffff, "a port is none");
      assert.ok(isIP(host) || /^[\w.-]+$/.test(host), "a host is none");
      const [name, path] = splitKey(uriOf(route.key));
      const found = this.table.match(name.replace("*", "(any)"), path || "/");
      assert.ok(found === "ambiguous" || found?.key.startsWith(route.key), "no request reaches a route");
    }
  }

  /** @param {Iterable<import("#lib/registry/journal-entry").JournalEntry>} entries that must lead a new master to the same table */
  assertRestoredBy(entries) {
    const next = new Registrar();
    for (const entry of entries) {
      const line = Buffer.concat(encodeEntry(entry)).toString();
      assert.equal(line.indexOf("\n"), line.length - 1);
      next.registry.restore(readEntry(line), 0);
    }
    assert.deepEqual(next.view(), this.view());
  }

  assertEmptiesCleanly() {
    const { registry, table } = this;
    for (const { source, route, registration } of this.bindings())
      registry.withdraw(source, route.key, registration.address);
    Array.from(table.sweep(Infinity));
    const left = [
      [...registry.routes.all()].length,
      registry.liveBindings,
      registry.lifetimes.unconfirmed.bus + registry.lifetimes.unconfirmed.lease,
      registry.routes.addresses,
      table.size,
      table.objectCount,
      table.backends.records.size,
    ];
    assert.ok(
      [...left, ...this.names.values()].every((count) => count === 0),
      `something outlasts the last route: ${left}`,
    );
  }
}
