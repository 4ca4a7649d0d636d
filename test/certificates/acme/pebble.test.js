import { createPrivateKey, randomBytes, X509Certificate } from "node:crypto";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { bundlePath } from "#lib/base/bundles";
import { latch } from "#lib/base/waiting";
import { newAccount, newKey } from "#lib/certificates/acme/job";
import { namesOf } from "#lib/certificates/certificate";
import { AcmeProcess } from "#lib/processes/master/certificates/acme-process";
import { answerChallenges, jobAt, recordingHook, recordingHost, rejectionOf } from "../../../testkit/acme.js";
import { makeCertificate } from "../../../testkit/certificates.js";
import { ROOT, temporaryDirectory } from "../../../testkit/files.js";
import { startPebble } from "../../../testkit/pebble.js";
import { isAlive, Program } from "../../../testkit/processes.js";
import { eventually } from "../../../testkit/waiting.js";

const HOUR = 3_600_000;
const eab = { keyId: "customer-1", hmacKey: randomBytes(32).toString("base64url") };
const [pebble, strict] = await Promise.all([
  startPebble(t, { badNonces: 20, blocked: ["blocked.test"], profiles: { long: 7_776_000, short: 518_400 } }),
  startPebble(t, { eab, reuse: 100 }),
]);
const offered = await answerChallenges(t, pebble);
const offeredToStrict = await answerChallenges(t, strict);
const warnings = [];
const acme = new AcmeProcess({ log: { warn: (fields) => warnings.push(fields.error) }, idleMs: 60_000 });
t.teardown(() => acme.stop());

const never = () => new Promise(() => {});
const namesIn = ({ chain }) => namesOf(new X509Certificate(chain)).sort();
const workingHook = () => recordingHook(`exec ${pebble.dnsHook} "$@"`);

async function order(names, options, host = recordingHost(offered)) {
  const job = jobAt(pebble, names, options);
  return { job, host, identity: await acme.order(job, host) };
}

function ownProcess(t, options) {
  const own = new AcmeProcess(options);
  t.teardown(() => own.stop());
  return own;
}

t.test("HTTP-01 gives a chain from the authority's root, for a key of ours", async (t) => {
  const { identity, host, job } = await order("http.test");
  const [leaf, issuer] = identity.chain.split(/(?=-----BEGIN)/).map((pem) => new X509Certificate(pem));
  t.same(namesIn(identity), ["http.test"]);
  t.ok(leaf.checkPrivateKey(createPrivateKey(identity.key)));
  t.ok(issuer.verify(new X509Certificate(pebble.root).publicKey));
  t.match(host.accounts, [{ key: job.account.key, url: /^https:/ }]);
  t.match(host.orders, [{ key: identity.key }]);
  t.same([host.types, offered.size], [["http-01"], 0]);
});

t.test("TLS-ALPN-01, for a name too long to be a common name", async (t) => {
  const name = `${"a".repeat(63)}.alpn.test`;
  const { identity, host } = await order(name, { challengeTypes: ["tls-alpn-01"] });
  t.same([namesIn(identity), host.types, offered.size], [[name], ["tls-alpn-01"], 0]);
});

t.test("DNS-01 proves a wildcard and its base name, and clears each record", async (t) => {
  const hook = workingHook();
  const names = ["*.dns.test", "dns.test"];
  const { identity } = await order(names, { challengeTypes: ["dns-01", "http-01"], dnsHook: hook.command });
  t.same(namesIn(identity), names);
  t.same(hook.actions(), ["set", "clear", "set", "clear"]);
  const [set, clear] = hook.calls();
  t.match(set, ["set", /^_acme-challenge\.dns\.test$/, /^[\w-]{43}$/]);
  t.same(clear.slice(1), set.slice(1));
});

t.test("a wildcard with no hook places no order", async (t) => {
  const host = recordingHost(offered);
  const error = await rejectionOf(order("*.no-hook.test", { challengeTypes: ["http-01", "dns-01"] }, host));
  t.match(error, { kind: "local", message: /a wildcard needs `acme.dns_hook`/ });
  t.same(host.orders, []);
});

t.test("a hook that fails is quoted and cleared, and the next type uses the same order", async (t) => {
  const hook = recordingHook(`[ "$1" = clear ] || { echo "no such zone" >&2; exit 3; }`);
  const options = { challengeTypes: ["dns-01", "http-01"], dnsHook: hook.command };
  t.match(await rejectionOf(order("*.hook.test", options)), { kind: "local", message: /status 3: no such zone$/ });
  t.same(hook.actions(), ["set", "clear"]);
  const { host } = await order("hook.test", options);
  t.same([host.types, host.orders.length], [["http-01"], 1]);
});

t.test("a record that cannot be cleared is a warning", async (t) => {
  const hook = recordingHook(`[ "$1" = set ] && exec ${pebble.dnsHook} "$@"; echo "read-only" >&2; exit 1`);
  const { identity } = await order("*.stays.test", { challengeTypes: ["dns-01"], dnsHook: hook.command });
  t.same(namesIn(identity), ["*.stays.test"]);
  t.match(warnings, [/clear _acme-challenge.stays.test.*read-only/]);
});

t.test("a failed validation goes on to the next type, in a new order", async (t) => {
  const { identity, host } = await order("no-http.test", { challengeTypes: ["http-01", "tls-alpn-01"] });
  t.same([namesIn(identity), host.types, host.orders.length], [["no-http.test"], ["http-01", "tls-alpn-01"], 2]);
});

t.test("when every type fails, the error has the authority's words for each", async (t) => {
  const hook = recordingHook("");
  const host = recordingHost();
  const options = { challengeTypes: ["http-01", "tls-alpn-01", "dns-01"], dnsHook: hook.command };
  const error = await rejectionOf(order("elsewhere.test", options, host));
  t.match(error, { kind: "validation", message: /^http-01: .*404.*; then tls-alpn-01: .+; then dns-01: .*TXT/ });
  t.same([host.orders.length, host.offered.size, hook.actions()], [3, 0, ["set", "clear"]]);
});

t.test("a name that the authority refuses", async (t) => {
  const error = await rejectionOf(order("blocked.test"));
  t.match(error, { kind: "refused", problemType: "rejectedIdentifier", message: /blocked\.test/ });
});

t.test("a profile is asked for, and an unknown one names those that there are", async (t) => {
  const days = async (profile) => {
    const leaf = new X509Certificate((await order("profile.test", { authority: { profile } })).identity.chain);
    return Math.round((Date.parse(leaf.validTo) - Date.parse(leaf.validFrom)) / 24 / HOUR);
  };
  t.same(await Promise.all(["short", "long", "short", "long"].map(days)), [6, 90, 6, 90]);
  t.match(await rejectionOf(days("tiny")), { kind: "refused", message: /no profile tiny. It has long, short/ });
});

t.test("an authority is not trusted without its `ca`", async (t) => {
  const error = await rejectionOf(order("trust.test", { authority: { ca: null } }));
  t.match(error, { kind: "unreachable", message: /set `acme.ca`/ });
});

t.test("external account binding", async (t) => {
  const orderWith = (eab) =>
    acme.order(jobAt(strict, "eab.test", { authority: { eab } }), recordingHost(offeredToStrict));
  t.match(await rejectionOf(orderWith(null)), { kind: "account", message: /set `acme.eab`/ });
  t.match(await rejectionOf(orderWith({ ...eab, hmacKey: "A".repeat(43) })), { kind: "account" });
  t.same(namesIn(await orderWith(eab)), ["eab.test"]);
});

t.test("a valid authorization is not proved again, and a forgotten account is registered again", async (t) => {
  const job = jobAt(strict, "again.test", { authority: { eab } });
  const [first, second, third] = Array.from({ length: 3 }, () => recordingHost(offeredToStrict));
  await acme.order(job, first);
  const [account] = first.accounts;
  await acme.order({ ...job, account }, second);
  t.same([second.types, second.accounts], [[], []]);

  await strict.stop();
  t.match(await rejectionOf(acme.order({ ...job, account }, third)), { kind: "unreachable", message: /ECONNREFUSED/ });
  await strict.start();
  t.same(namesIn(await acme.order({ ...job, account, resume: second.orders[0] }, third)), ["again.test"]);
  t.match(third.accounts, [{ key: account.key }]);
  t.equal(third.orders.length, 1);
});

t.test("ARI gives the authority's window, and a renewal says what it replaces", async (t) => {
  const { identity, job } = await order("ari.test");
  const window = { start: Date.UTC(2030, 0, 1), end: Date.UTC(2030, 0, 2) };
  await pebble.setRenewalInfo(identity.chain, window);
  const info = await acme.renewalInfo(job.authority, identity.chain);
  t.has(info, window);
  t.equal(Math.round((info.retryAt - Date.now()) / HOUR), 6);

  await pebble.setRenewalInfo(identity.chain, { start: window.end, end: window.start });
  t.match(await rejectionOf(acme.renewalInfo(job.authority, identity.chain)), { kind: "unreachable" });
  const stranger = makeCertificate().cert;
  t.equal(await acme.renewalInfo(job.authority, stranger), null);

  const renew = async (replaces, account) => namesIn((await order("ari.test", { replaces, account })).identity);
  await renew(identity.chain, job.account);
  await pebble.server.waitForOutput(/is a replacement of/);
  t.same(await renew(identity.chain, job.account), ["ari.test"], "already replaced");
  t.same(await renew(identity.chain, newAccount()), ["ari.test"], "another account's");
  t.same(await renew(stranger, job.account), ["ari.test"], "another authority's");
});

t.test("many orders share one account, and one that is stuck delays none", async (t) => {
  const account = newAccount();
  const controller = new AbortController();
  const stuckHost = recordingHost(offered, { offer: never });
  const stuck = rejectionOf(acme.order(jobAt(pebble, "stuck.test", { account }), stuckHost, controller.signal));
  const names = Array.from({ length: 12 }, (_, index) => `many-${index}.test`);
  const results = await Promise.all(names.map((name) => order(name, { account })));
  t.same(
    results.flatMap(({ identity }) => namesIn(identity)),
    names,
  );
  t.equal(new Set(results.map(({ host }) => host.accounts[0].url)).size, 1);
  controller.abort(new Error("the route has gone"));
  t.equal((await stuck).message, "the route has gone");
});

t.test("a cancelled order withdraws its challenge, or ends its hook and clears the record", async (t) => {
  const controller = new AbortController();
  const host = recordingHost();
  host.offer = (challenge) => never(host.offered.add(challenge));
  const hook = recordingHook(`[ "$1" = clear ] || exec sleep 600`);
  const jobs = [
    jobAt(pebble, "cancel.test"),
    jobAt(pebble, "*.cancel.test", { challengeTypes: ["dns-01"], dnsHook: hook.command }),
  ];
  const ended = Promise.all(jobs.map((job) => rejectionOf(acme.order(job, host, controller.signal))));
  await eventually(() => host.offered.size === 1 && hook.calls().length === 1, "both challenges");
  controller.abort();
  await ended;
  t.equal(host.offered.size, 0);
  await eventually(() => hook.actions().includes("clear"), "the record to be cleared");
});

t.test("an order that cannot be saved goes no further", async (t) => {
  const host = recordingHost(offered, { onProgress: () => Promise.reject(new Error("ENOSPC: no space left")) });
  t.match(await rejectionOf(order("full.test", {}, host)), { kind: "local", message: /ENOSPC/ });
  t.same(host.types, []);
});

t.test("after kill -9 the same order goes on, at any step", async (t) => {
  const reached = latch();
  const job = jobAt(pebble, "killed.test");
  const first = recordingHost(offered, { offer: () => never(reached.open()) });
  const killed = rejectionOf(acme.order(job, first));
  await reached.opened;
  process.kill(acme.pid, "SIGKILL");
  t.match(await killed, { kind: "local", message: "the ACME process was killed by SIGKILL" });

  const saved = { account: first.accounts[0], resume: first.orders[0] };
  const { identity, host } = await order("killed.test", saved);
  t.same([identity.key, host.orders], [saved.resume.key, []]);
  const late = await order("killed.test", saved);
  t.same([late.identity, late.host.orders, late.host.types], [identity, [], []], "once it was issued");

  const ordersAfter = async (name, change) => (await order(name, { ...saved, ...change })).host.orders.length;
  const counts = await Promise.all([
    ordersAfter("killed.test", { resume: { ...saved.resume, key: newKey() } }),
    ordersAfter("killed.test", { resume: { ...saved.resume, url: "https://127.0.0.1:1/order" } }),
    ordersAfter("killed.test", { account: newAccount() }),
    ordersAfter("other.test", {}),
  ]);
  t.same(counts, [1, 1, 1, 1], "an order for another key, authority, account or name is replaced");
});

t.test("a resumed order clears the record that a killed process left", async (t) => {
  const hook = workingHook();
  const options = { challengeTypes: ["dns-01"], dnsHook: hook.command };
  const { host } = await order("*.left.test", options);
  await order("*.left.test", { ...options, account: host.accounts[0], resume: host.orders[0] });
  const [, clear, again] = hook.calls();
  t.same(again, clear);
});

t.test("the process ignores signals, and ends when it has no work", async (t) => {
  const own = ownProcess(t, { idleMs: 0 });
  t.equal(own.pid, undefined);
  let pid;
  const host = recordingHost(offered, {
    async onProgress() {
      pid = own.pid;
      for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2"]) process.kill(pid, signal);
    },
  });
  t.same(namesIn(await own.order(jobAt(pebble, "signals.test"), host)), ["signals.test"]);
  await eventually(() => !isAlive(pid), "the process to end");
  await own.stop();
  t.match(await rejectionOf(own.order(jobAt(pebble, "late.test"), host)), { message: "the router is stopping" });
});

t.test("the process dies with its master, clears its record, and prints nothing", async (t) => {
  const hook = recordingHook(`[ "$1" = clear ] || exec sleep 600`);
  const job = jobAt(pebble, "*.orphan.test", { challengeTypes: ["dns-01"], dnsHook: hook.command });
  const script = join(hook.folder, "master.mjs");
  writeFileSync(
    script,
    `import { AcmeProcess } from ${JSON.stringify(join(ROOT, "dist/processes/master/certificates/acme-process.js"))};
    const acme = new AcmeProcess();
    acme.order(${JSON.stringify(job)}, { onAccount() {}, onProgress: () => console.log(acme.pid) });`,
  );
  const master = new Program(process.execPath, [script]);
  t.teardown(() => master.close());
  const [pid] = await master.waitForOutput(/\d+/);
  await eventually(() => hook.calls().length === 1, "the hook");
  master.signal("SIGKILL");
  t.equal((await master.exited()).stderr, "");
  await eventually(() => !isAlive(pid), "the process to end");
  t.same(hook.actions(), ["set", "clear"]);
});

t.test("a process of another release is given no job", async (t) => {
  const release = temporaryDirectory();
  const bundle = join(release, "dist/bundles/acme.cjs");
  mkdirSync(join(release, "dist/bundles"), { recursive: true });
  copyFileSync(bundlePath("acme"), bundle);
  writeFileSync(join(release, "package.json"), JSON.stringify({ version: "99.0.0" }));
  const error = await rejectionOf(ownProcess(t, { bundle }).order(jobAt(pebble, "release.test"), recordingHost()));
  t.match(error, { kind: "local", message: /the code on disk is release 99.0.0.*router2g upgrade/ });
});

t.test("a job that never ends is given up", async (t) => {
  const host = recordingHost(offered, { onAccount: never });
  const error = await rejectionOf(ownProcess(t, { jobTimeoutMs: 50 }).order(jobAt(pebble, "slow.test"), host));
  t.match(error, { kind: "local", message: "the ACME job did not end in 0.05 s" });
});
