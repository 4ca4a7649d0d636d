// An input is a script of messages. A step's letter stands for the subject, and the rest is the body.
import assert from "node:assert/strict";
import { surveyOf } from "#lib/registry/cluster/survey";
import { decode, knownSchema, reportSchema, requestSchema, settingSchema } from "#lib/registry/cluster/messages";
import { FIRST_STATE, learn } from "#lib/registry/cluster/setting";
import { BadMessage, readAnnouncement, readWithdrawal } from "#lib/registry/announcement";
import { MESSAGE, MESSAGE_VALUES, MESSAGE_WORDS, Registrar, ROUTE_TTL, STATUS_PORT, TLS_FIELDS } from "./registrar.js";
import { SEPARATOR, stepsOf } from "./script.js";

const MAX_NAMES = 8;
const TODAY = 20_000;

/** The master's side of the bus, beside a plain account of who holds what until when. */
class Listener extends Registrar {
  now = 0;
  expiries = new Map();
  reports = [];

  /** Only `BadMessage` may refuse a message, and then nothing has changed. */
  hear(body, act) {
    const entries = this.journal.length;
    let message;
    try {
      message = JSON.parse(body.toString());
    } catch {
      return;
    }
    try {
      act(message);
    } catch (error) {
      if (!(error instanceof BadMessage)) throw error;
      assert.equal(this.journal.length, entries);
      assert.ok(error.message.length < 1000 && !/[\r\n]/.test(error.message), "a refusal is not one short line");
    }
  }

  register(source, body) {
    this.hear(body, (message) => {
      const announcement = readAnnouncement(message, MAX_NAMES);
      this.registry.register(source, announcement, this.now, { original: body });
      const { address, endpoint, ttl } = announcement.registration;
      assert.ok(!/^(169\.254\.\d+\.\d+|\[::ffff:a9fe:\w+\]|\[fe[89ab]\w:.*\]):\d+$/.test(address), "a forbidden range");
      assert.ok(
        !["127.0.0.1", "0.0.0.0", "[::1]", "[::]", "own.test"].some((own) => address === `${own}:${STATUS_PORT}`),
      );
      const life = source === "bus" && endpoint.tls ? Infinity : Math.min(ttl * 1000 || Infinity, ROUTE_TTL);
      for (const route of announcement.routes) this.expiries.set(`${source} ${route} ${address}`, this.now + life);

      const entries = this.journal.length;
      this.registry.register(source, readAnnouncement(message, MAX_NAMES), this.now, { original: body });
      assert.equal(this.journal.length, entries, "a heartbeat changed something");
      const withdrawal = readWithdrawal(message, MAX_NAMES);
      assert.deepEqual([withdrawal.routes, withdrawal.address], [announcement.routes, address]);
    });
  }

  unregister(source, body) {
    this.hear(body, (message) => {
      const withdrawal = readWithdrawal(message, MAX_NAMES);
      const { routes, address, drainOver = 0 } = withdrawal;
      assert.ok(Number.isInteger(drainOver) && drainOver >= 0 && drainOver <= 3_600_000, "a drain is out of range");
      this.registry.unregister(source, withdrawal);
      for (const route of routes) this.expiries.delete(`${source} ${route} ${address}`);
    });
  }

  wait(seconds) {
    this.now += seconds * 1000;
    for (const source of ["bus", "lease"]) this.registry.expire(source, this.now);
    for (const [binding, at] of this.expiries) if (at <= this.now) this.expiries.delete(binding);
  }

  /** What an agent accepts, it must be able to pass on. */
  hearCluster(schema, body) {
    const message = decode(schema, body.toString());
    if (message === null) return;
    const json = JSON.stringify(message);
    assert.equal(JSON.stringify(decode(schema, json)), json);
    if (schema === reportSchema || message.op === "store") this.reports.push(message);
  }

  judge() {
    const held = this.bindings().map(
      ({ source, route, registration }) => `${source} ${route.key} ${registration.address}`,
    );
    assert.deepEqual(held.sort(), [...this.expiries.keys()].sort());
    this.assertWorkersAgree();
    this.assertRestoredBy(this.journal);
    this.assertRestoredBy(this.registry.journalEntries());
    this.assertEmptiesCleanly();
    if (this.reports.length > 0) this.judgeCluster();
  }

  /** Nodes must come to the same state in whatever order they hear the others. */
  judgeCluster() {
    const [forwards, backwards] = [this.reports, this.reports.toReversed()].map((reports) =>
      reports.reduce((state, report) => learn(state, [report], TODAY), FIRST_STATE),
    );
    const gist = ({ setting, known }) => JSON.stringify([setting.revision, setting.id, known]);
    assert.equal(gist(forwards), gist(backwards));
    settingSchema.parse(forwards.setting);
    knownSchema.parse(forwards.known);
    const { nodes, down } = surveyOf(this.reports.filter(({ node }) => node));
    assert.ok(!nodes.some(({ node }) => down.includes(node)), "a node that answered is down");
  }
}

/** @type {Record<string, (listener: Listener, body: Buffer) => void>} */
const ACTIONS = {
  R: (listener, body) => listener.register("bus", body),
  U: (listener, body) => listener.unregister("bus", body),
  L: (listener, body) => listener.register("lease", body),
  M: (listener, body) => listener.unregister("lease", body),
  T: (listener, body) => listener.wait(body[0] ?? 1),
  Q: (listener, body) => listener.hearCluster(requestSchema, body),
  P: (listener, body) => listener.hearCluster(reportSchema, body),
};

const step = (letter, body) => letter + JSON.stringify(body);
const SHORT = { host: "192.0.2.1", port: 8080, uris: ["a.test"] };
const [holder, setting] = [
  { id: "a", name: "b" },
  { revision: 1, stack: "router2g", id: "c" },
];
const known = [
  ["one", TODAY],
  ["two", TODAY - 30],
];
const REPORT = {
  ...{ protocol: 1, node: "one", instance: "i", running: "none", healthy: null, setting, known },
  ...{ exception: { revision: 1, stack: "legacy" }, activity: { id: "a", step: "s" }, outcome: { id: "a", gap_ms: 1 } },
};

/** @type {import("../parts.js").Target} */
export const target = {
  run(input) {
    const listener = new Listener();
    for (const [letter, rest] of stepsOf(input, ACTIONS)) ACTIONS[letter](listener, Buffer.from(rest, "latin1"));
    listener.judge();
  },
  seeds: [
    [step("R", MESSAGE), step("L", SHORT), "T\x1e"],
    [step("R", SHORT), step("R", { ...SHORT, host: "b.test" }), step("U", { ...SHORT, drain_over_ms: 5 })],
    [step("L", MESSAGE), step("R", SHORT), step("M", MESSAGE)],
    [step("R", { ...SHORT, ...TLS_FIELDS, host: "::1" }), "T\xff"],
    [step("R", { ...SHORT, host: "a.test", port: STATUS_PORT })],
    [step("Q", { protocol: 1, op: "store", holder, setting, known }), step("P", REPORT)],
    [step("Q", { protocol: 1, op: "switch", to: "one", holder, id: "d", stack: "legacy", setting })],
    [
      step("Q", { protocol: 1, op: "report", probe: true, from: "two" }),
      step("Q", { protocol: 1, op: "lock", holder }),
    ],
  ].map((steps) => steps.join(SEPARATOR)),
  words: MESSAGE_WORDS,
  values: [...MESSAGE_VALUES, "legacy", "unlock", "store", TODAY + 1],
  separator: SEPARATOR,
  longest: 6000,
};
