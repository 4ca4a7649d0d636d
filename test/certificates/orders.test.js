// Policy and timing, with a moved clock and an authority that only counts. test/system/acme-orders.test.js has a real one.
import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { AcmeError } from "#lib/certificates/acme/error";
import { Ledger } from "#lib/certificates/orders/ledger";
import { isListed, isOrderable, loadDomainOf } from "#lib/certificates/orders/names";
import { NO_PEERS } from "#lib/certificates/orders/peers";
import { Scheduler } from "#lib/certificates/orders/scheduler";
import { CertificateStore } from "#lib/certificates/store";
import { defaultValues } from "#lib/config/declarations";
import { makeCertificate } from "../../testkit/certificates.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { eventually } from "../../testkit/waiting.js";

const [HOUR, DAY] = [3_600_000, 86_400_000];
const [FIRST, SECOND] = ["https://127.0.0.1:1/first", "https://127.0.0.1:1/second"];
const domainOf = await loadDomainOf();
const numbered = (count, nameOf) => Array.from({ length: count }, (_, index) => nameOf(index));
const NAMES = ["a.test", "b.test", "*.shop.test", ...numbered(60, (n) => `n${n}.shop.test`)];
const { cert: chain, key } = makeCertificate({ names: NAMES });
const invalid = () => new AcmeError("validation", "it does not point here");

class Rig {
  time = Date.now();
  /** Each order that reached the authority. */
  orders = [];
  logs = [];
  /** Returns the error that an order ends with, if any. */
  fail = () => undefined;
  window = null;
  arePortsOpen = true;

  constructor(t, acme = {}, { folder = join(temporaryDirectory(), "acme"), peers = NO_PEERS } = {}) {
    this.settings = { http: true, acme: { ...defaultValues().acme, directory: FIRST, ...acme } };
    Object.assign(this, { folder, peers });
    this.restart();
    t.teardown(() => this.scheduler.stop());
  }

  restart() {
    void this.scheduler?.stop();
    const note = (fields, msg) => this.logs.push({ ...fields, msg });
    const log = { info() {}, warn: note, error: note };
    const shared = { store: (this.store = new CertificateStore()), peers: this.peers, log, now: () => this.time };
    this.ledger = new Ledger({ ...shared, folder: this.folder });
    this.ledger.open((name) => this.scheduler.review(name));
    this.scheduler = new Scheduler({
      ...shared,
      ledger: this.ledger,
      issuer: { order: (job, host) => this.order(job, host), renewalInfo: async () => this.window },
      challenges: {},
      domainOf,
      arePortsOpen: () => this.arePortsOpen,
      settings: () => this.settings,
      confirm: async () => true,
      setAwaited() {},
    });
    this.store.onChange((names) => names.forEach((name) => this.scheduler.review(name)));
  }

  async order({ directory, names: [name], challengeTypes: [challenge], resume, replaces }, host) {
    const order = { at: this.time, directory, name, challenge, isResumed: resume !== null, replaces };
    this.orders.push(order);
    const error = this.fail(order);
    if (error && error.kind !== "validation" && !error.comesLate) throw error;
    if (!resume) await host.onProgress({ url: `${directory}/${this.orders.length}`, key });
    if (error) throw error;
    await this.beforeIssue?.();
    return { chain, key };
  }

  async want(names, app = null) {
    for (const name of [names].flat()) this.scheduler.want(name, app);
    await this.settle();
  }

  async settle() {
    for (let quiet = 0; quiet < 2;) {
      const before = this.orders.length;
      await this.scheduler.pass();
      quiet = this.orders.length === before ? quiet + 1 : 0;
    }
  }

  async elapse(duration, step = duration) {
    for (let passed = 0; passed < duration; passed += step) {
      this.time += step;
      await this.settle();
    }
  }

  /** As if it had been issued just now. */
  give(name, life) {
    const dates = { notBefore: this.time, notAfter: this.time + life };
    return this.ledger.put("certificate", name, { directory: FIRST, issuer: "Test", chain, key, ...dates });
  }

  status(name) {
    return this.scheduler.list().find((one) => one.name === name);
  }
}

t.test("names", async (t) => {
  for (const name of ["shop.example.com", "*.example.com", "xn--bcher-kva.de", "a.test"])
    t.ok(isOrderable(name, FIRST), name);
  const never = ["*", "*.com", "shop", "10.0.0.1", "[::1]", "a.localhost", "db.internal", "nas.home.arpa", "a_b.com"];
  for (const name of [...never, "-a.com", `${"a".repeat(64)}.com`]) t.notOk(isOrderable(name, FIRST), name);
  t.notOk(isOrderable("a.test", defaultValues().acme.directory), "the default authority serves no test name");
  const domains = new Set(["*.apps.test", "one.test"]);
  const tried = ["a.b.apps.test", "apps.test", "evilapps.test", "one.test", "x.one.test"];
  t.same(
    tried.filter((name) => isListed(name, domains)),
    ["a.b.apps.test", "one.test"],
  );
  t.same(["a.b.example.co.uk", "*.example.com", "x.me.github.io"].map(domainOf), [
    "example.co.uk",
    "example.com",
    "me.github.io",
  ]);
});

t.test("a domain's budget caps an app, then the bus, and keeps room for the operator and renewals", async (t) => {
  const rig = new Rig(t, { domainLimit: 20 });
  const names = numbered(30, (n) => `n${n}.shop.test`);
  await rig.give("n59.shop.test", 3 * HOUR);
  await rig.want(names.splice(0, 6), "greedy");
  t.equal(rig.orders.length, 4);
  t.match(rig.scheduler.list()[0], { state: "held_back", lastError: /this app's/, nextAttemptAt: rig.time + 7 * DAY });
  for (const name of names.splice(0, 12)) await rig.want(name, name);
  t.equal(rig.orders.length, 12);
  await rig.want(names.splice(0, 6));
  t.equal(rig.orders.length, 16);

  rig.restart();
  await rig.want(["n58.shop.test", "n59.shop.test"]);
  t.equal(rig.orders.length, 16, "a restart gives nothing back");
  await rig.elapse(2 * HOUR);
  t.match(rig.orders.slice(16), [{ name: "n59.shop.test", replaces: chain }]);
  await rig.elapse(7 * DAY);
  t.equal(rig.orders.at(-1).name, "n58.shop.test");
});

t.test("an account's budget, of which names that fail leave half", async (t) => {
  const rig = new Rig(t, { accountLimit: 20 });
  rig.fail = ({ name }) => (name.startsWith("bad") ? invalid() : undefined);
  await rig.want(numbered(4, (n) => `bad${n}.test`));
  await rig.elapse(HOUR, 600_000);
  t.equal(rig.orders.length, 8);
  await rig.want(numbered(10, (n) => `n${n}.shop.test`));
  t.equal(rig.store.size, 8);
  await rig.elapse(3 * HOUR);
  t.equal(rig.store.size, 10);
});

t.test("a name that never points here stays inside the limits on failures, through restarts and reloads", async (t) => {
  const rig = new Rig(t);
  rig.fail = invalid;
  await rig.want("a.test");
  t.same(
    rig.orders.map(({ challenge }) => challenge),
    ["http-01", "tls-alpn-01"],
  );
  t.match(rig.status("a.test"), { state: "failing", attempts: 2, lastError: "it does not point here" });
  rig.restart();
  await rig.want("a.test");
  t.equal(rig.orders.length, 2);
  for (let reload = 0; reload < 10; reload++) {
    rig.time += 1000;
    rig.scheduler.onReload();
    await rig.settle();
  }
  t.equal(rig.orders.length, 4, "a reload tries again, but not five times in an hour");
  await rig.elapse(10 * DAY, HOUR);
  t.equal(rig.orders.at(-1).at - rig.orders.at(-2).at, DAY);
});

t.test("Retry-After holds for whom the limit concerns", async (t) => {
  const cases = [
    ["too many new orders (300) from this account", []],
    ['too many certificates (50) already issued for "shop.test"', ["b.test"]],
    ["too many certificates (5) already issued for this exact set of identifiers", ["n1.shop.test", "b.test"]],
  ];
  for (const [message, unhindered] of cases) {
    const rig = new Rig(t);
    const retryAt = rig.time + 5 * HOUR;
    rig.fail = () => (rig.orders.length === 1 ? new AcmeError("rate_limited", message, { retryAt }) : undefined);
    await rig.want("n0.shop.test");
    rig.restart();
    await rig.want(["n0.shop.test", "n1.shop.test", "b.test"]);
    await rig.elapse(5 * HOUR - 1);
    t.same(
      rig.orders.slice(1).map(({ name }) => name),
      unhindered,
      message,
    );
    await rig.elapse(1);
    t.equal(rig.store.size, 3);
  }
});

t.test("a limit whose Retry-After is already past is not asked about every second", async (t) => {
  const rig = new Rig(t);
  rig.fail = () => new AcmeError("rate_limited", "too many new orders", { retryAt: rig.time - HOUR });
  await rig.want("a.test");
  await rig.elapse(60_000, 1000);
  t.equal(rig.orders.length, 4);
});

t.test("nothing is ordered while the ports are shut", async (t) => {
  const rig = new Rig(t);
  rig.arePortsOpen = false;
  await rig.want("a.test");
  t.same(rig.orders, []);
  t.match(rig.status("a.test"), { state: "held_back", lastError: /ports are not open/, nextAttemptAt: null });
  rig.arePortsOpen = true;
  await rig.settle();
  t.equal(rig.store.size, 1);
});

t.test("a file that has expired does not cover its name", async (t) => {
  const rig = new Rig(t);
  rig.store.put({ id: "file", source: "file", names: ["a.test"], notBefore: 0, notAfter: rig.time - DAY });
  await rig.want("a.test");
  t.equal(rig.store.find("a.test").source, "acme");
});

t.test("an outage spends nothing, falls back, and resumes an order that was placed", async (t) => {
  const down = () => new AcmeError("unreachable", "down");
  const rig = new Rig(t, { accountLimit: 5 });
  rig.fail = down;
  await rig.want("a.test");
  await rig.elapse(HOUR, 300_000);
  rig.fail = () => undefined;
  await rig.elapse(900_000);
  t.ok(rig.orders.length > 5 && rig.store.find("a.test"));

  const two = new Rig(t, { fallback: SECOND });
  two.fail = () => (two.orders.length === 1 ? Object.assign(down(), { comesLate: true }) : undefined);
  await two.want("a.test");
  await two.elapse(5000);
  t.match(two.orders, [{ directory: FIRST }, { directory: FIRST, isResumed: true }]);
  two.fail = ({ directory }) => (directory === FIRST ? down() : undefined);
  await two.want("b.test");
  t.equal(two.store.find("b.test").origin, SECOND);
});

t.test("renewal comes with a third of the life left, and a failed one keeps the certificate", async (t) => {
  for (const life of [90 * DAY, 6 * DAY, 3 * HOUR]) {
    const rig = new Rig(t);
    await rig.give("a.test", life);
    await rig.want("a.test");
    rig.fail = invalid;
    await rig.elapse((life * 2) / 3 - 1);
    t.equal(rig.orders.length, 0);
    await rig.elapse(1);
    t.ok(rig.orders.length > 0 && rig.store.find("a.test"));
    t.match(rig.logs.at(-1), { msg: "cannot renew a certificate" });
    rig.fail = () => undefined;
    await rig.elapse(life / 24);
    t.equal(rig.status("a.test"), undefined);
  }
});

t.test("ARI moves a renewal, but cannot cause a loop or let a certificate expire", async (t) => {
  const rig = new Rig(t);
  await rig.give("a.test", 90 * DAY);
  rig.window = { start: rig.time + 10 * DAY, end: rig.time + 11 * DAY, retryAt: 0 };
  await rig.want("a.test");
  await rig.elapse(10 * DAY - 1);
  t.equal(rig.orders.length, 0);
  await rig.elapse(DAY + 1);
  t.equal(rig.orders.length, 1);
  await rig.elapse(DAY, HOUR);
  t.equal(rig.orders.length, 4, "a window that is always past meets the limit on duplicates");

  const late = new Rig(t);
  await late.give("a.test", 6 * DAY);
  late.window = { start: late.time + 20 * DAY, end: late.time + 21 * DAY, retryAt: 0 };
  await late.want("a.test");
  await late.elapse(5 * DAY, DAY);
  t.same(
    late.orders.map(({ at }) => at),
    [late.time],
  );
});

t.test("a certificate whose route has gone is kept, not renewed, and deleted when it has expired", async (t) => {
  const rig = new Rig(t);
  await rig.want("a.test");
  rig.scheduler.unwant("a.test");
  await rig.elapse(DAY);
  await rig.want("a.test");
  rig.scheduler.unwant("a.test");
  await rig.elapse(80 * DAY);
  rig.ledger.prune(() => false);
  t.same([rig.orders.length, rig.store.size], [1, 1]);
  await rig.elapse(10 * DAY);
  rig.ledger.prune(() => false);
  t.equal(rig.store.size, 0);
  t.match(readdirSync(rig.folder).join(), /^account-\w+\.json$/);
});

t.test("a file or a wildcard covers a name, and a wildcard needs the hook", async (t) => {
  const rig = new Rig(t);
  rig.store.put({ id: "file", source: "file", names: ["a.test"], notBefore: 0, notAfter: Infinity });
  await rig.want(["a.test", "*.shop.test"]);
  t.match(rig.scheduler.list(), [{ name: "*.shop.test", state: "held_back", lastError: /acme.dns_hook/ }]);
  rig.settings.acme.dnsHook = "hook";
  rig.scheduler.onReload();
  await rig.want("n1.shop.test");
  t.same(
    rig.orders.map(({ name, challenge }) => [name, challenge]),
    [["*.shop.test", "dns-01"]],
  );
});

t.test("a full disk orders nothing, and leaves an order open until its certificate is saved", async (t) => {
  const rig = new Rig(t);
  await rig.want("a.test");
  // A write that fails deletes its draft, so each link fails one write.
  symlinkSync("/dev/full", join(rig.folder, "order-b.test.json.new"));
  rig.scheduler.want("b.test", null);
  await rig.scheduler.pass();
  t.equal(rig.orders.length, 1);
  t.match(rig.logs.at(-1).cause, /ENOSPC.*The disk is full/);

  const draft = join(rig.folder, "certificate-b.test.json.new");
  rig.beforeIssue = () => mkdirSync(draft);
  await rig.elapse(2000);
  t.ok(rig.store.find("b.test"), "served from memory");
  rig.beforeIssue = null;
  rmSync(draft, { recursive: true });
  rig.restart();
  await rig.want("b.test");
  t.same(
    rig.orders.slice(1).map(({ isResumed }) => isResumed),
    [false, true],
  );
});

t.test("a damaged file is set aside, and a newer one is left alone", async (t) => {
  const rig = new Rig(t);
  await rig.want(["a.test", "b.test"]);
  const [damaged, newer] = ["a", "b"].map((name) => join(rig.folder, `certificate-${name}.test.json`));
  writeFileSync(damaged, readFileSync(damaged, "utf8").replace("MII", "MIJ"));
  const newerText = readFileSync(newer, "utf8").replace('"version":1', '"version":2');
  writeFileSync(newer, newerText);
  rig.restart();
  await rig.want(["a.test", "b.test"]);
  t.same(
    rig.orders.slice(2).map(({ name }) => name),
    ["a.test"],
  );
  t.match(readFileSync(rig.logs.find(({ file }) => file === damaged).moved_to, "utf8"), "MIJ");
  t.match(rig.status("b.test"), { state: "held_back", lastError: /a newer router2g/ });
  t.equal(readFileSync(newer, "utf8"), newerText);
});

t.test("routers that share their records share one order, one account and one budget", async (t) => {
  const [listeners, leased] = [[], new Set()];
  const peers = {
    ...NO_PEERS,
    lease: async (name) =>
      leased.has(name)
        ? null
        : leased.add(name) && { signal: new AbortController().signal, release: () => leased.delete(name) },
    publish: async (key, value) => listeners.forEach((listener) => listener(key, structuredClone(value))),
    onRecord: (listener) => listeners.push(listener),
  };
  const rigs = numbered(2, () => new Rig(t, { domainLimit: 2 }, { peers }));
  await Promise.all(rigs.map((rig) => rig.want("n1.shop.test")));
  for (const rig of rigs) await rig.want("n2.shop.test");
  t.equal(rigs.flatMap(({ orders }) => orders).length, 1);
  t.ok(rigs.every(({ store }) => store.find("n1.shop.test")));
  t.same(rigs[0].ledger.accounts, rigs[1].ledger.accounts);
});

t.test("names whose first orders hang delay no other", async (t) => {
  const rig = new Rig(t);
  let release;
  const gate = new Promise((resolve) => (release = resolve));
  rig.beforeIssue = () => gate;
  for (const name of NAMES.slice(3, 14)) rig.scheduler.want(name, null);
  const passes = [rig.scheduler.pass()];
  await eventually(() => rig.orders.length >= 10, "the first ten");
  t.equal(rig.orders.length, 10);
  rig.time += 3000;
  passes.push(rig.scheduler.pass());
  await t.resolves(eventually(() => rig.orders.length === 11, "the next"));
  release();
  await Promise.all(passes);
});
