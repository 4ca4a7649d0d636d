// What Pebble cannot be made to do, from a stand-in authority that checks no signature.
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import t from "tap";
import { Client } from "#lib/certificates/acme/client";
import { runDnsHook } from "#lib/certificates/acme/dns-hook";
import { newKey } from "#lib/certificates/acme/job";
import { Issuance } from "#lib/certificates/acme/order";
import { fetchRenewalInfo } from "#lib/certificates/acme/renewal-info";
import { retryAtOf } from "#lib/certificates/acme/response";
import { issuedIdentity, renewalId } from "#lib/certificates/acme/x509";
import { jobAt, recordingHook, recordingHost, rejectionOf } from "../../../testkit/acme.js";
import { makeCertificate, openssl } from "../../../testkit/certificates.js";
import { isAlive } from "../../../testkit/processes.js";
import { eventually } from "../../../testkit/waiting.js";

const HOUR = 3_600_000;
const own = makeCertificate({ names: ["a.test"], intermediates: 1 });
let answers;
let requests;
const server = https.createServer({ cert: own.cert, key: own.key }, async (request, response) => {
  await text(request);
  const path = request.url.split("/")[1];
  requests.push(path);
  const answer = typeof answers[path] === "function" ? answers[path](response) : answers[path];
  if (!answer) return;
  const { status = 200, headers, body = "" } = answer;
  response.writeHead(status, { "replay-nonce": "nonce", ...headers });
  response.end(typeof body === "string" ? body : JSON.stringify(body));
});
await once(server.listen(0, "127.0.0.1"), "listening");
t.teardown(() => server.close().closeAllConnections());

const at = (path) => `https://127.0.0.1:${server.address().port}/${path}`;
const authority = { directory: at("directory"), ca: own.ca };
const client = new Client(authority);
const problem = (status, type, detail, headers) => ({
  status,
  headers,
  body: { type: `urn:ietf:params:acme:error:${type}`, detail },
});
const orderIs = (status, more) => ({
  headers: { location: at("order") },
  body: {
    status,
    identifiers: [{ value: "a.test" }],
    authorizations: [at("authz")],
    finalize: at("finalize"),
    ...more,
  },
});
const authorizationIs = (status, challenge, value = "a.test") => ({
  body: {
    status,
    identifier: { value },
    challenges: [{ type: "http-01", url: at("challenge"), status, token: "token", ...challenge }],
  },
});
const inTurn =
  (...list) =>
  () =>
    list.length > 1 ? list.shift() : list[0];
const countOf = (wanted) => requests.filter((path) => path === wanted).length;

function answerWith(changes) {
  const paths = ["newNonce", "newAccount", "newOrder", "renewalInfo"];
  requests = [];
  answers = {
    directory: { body: Object.fromEntries(paths.map((path) => [path, at(path)])) },
    newNonce: {},
    newAccount: { headers: { location: at("account") } },
    newOrder: orderIs("pending"),
    authz: authorizationIs("pending"),
    challenge: {},
    ...changes,
  };
}

function order(changes, options, through = client) {
  answerWith(changes);
  return new Issuance(
    through,
    jobAt(authority, "a.test", options),
    recordingHost(),
    new AbortController().signal,
  ).run();
}

const failure = (...args) => rejectionOf(order(...args));
const hoursUntil = (time) => Math.round((time - Date.now()) / HOUR);

t.test("Retry-After, as seconds or as a date on the authority's clock", async (t) => {
  const now = Date.UTC(2030, 0, 1);
  const delay = (value, date) => (retryAtOf({ headers: { "retry-after": value, date } }, now) ?? NaN) - now;
  t.equal(delay("120"), 120_000);
  t.equal(delay("Tue, 01 Jan 2030 01:00:00 GMT"), HOUR);
  t.equal(delay("Tue Jan  1 01:00:00 2030"), HOUR);
  t.equal(delay("Mon, 01 Jan 2029 02:00:00 GMT", "Mon, 01 Jan 2029 00:00:00 GMT"), 2 * HOUR);
  t.equal(delay("Mon, 01 Jan 2029 02:00:00 GMT"), 0);
  t.equal(delay("9".repeat(400)), 7 * 24 * HOUR);
  for (const value of [undefined, "", "-5", "1.5", "soon"]) t.ok(Number.isNaN(delay(value)), String(value));
});

t.test("a rate limit is reported with its time, and not tried again", async (t) => {
  for (const after of ["7200", new Date(Date.now() + 2 * HOUR).toUTCString()]) {
    const newOrder = problem(429, "rateLimited", "too many new orders", { "retry-after": after });
    const error = await failure({ newOrder }, { replaces: own.cert });
    t.match(error, { kind: "rate_limited", problemType: "rateLimited", message: "too many new orders" });
    t.same([hoursUntil(error.retryAt), countOf("newOrder")], [2, 1]);
  }
  t.match(await failure({ newAccount: { status: 429 } }), { kind: "rate_limited", retryAt: null });
  const down = await failure({ newOrder: { status: 503, headers: { "retry-after": "3600" } } });
  t.same([down.kind, hoursUntil(down.retryAt)], ["unreachable", 1]);
});

t.test("an order that will take long is left to be resumed", async (t) => {
  const finalize = { ...orderIs("processing"), headers: { "retry-after": "3600" } };
  const error = await failure({ newOrder: orderIs("ready"), finalize });
  t.same([error.kind, hoursUntil(error.retryAt), countOf("order")], ["unreachable", 1, 0]);
});

t.test("polling outlasts a brief fault, and a name with no address is not tried by TLS", async (t) => {
  const error = { type: "urn:ietf:params:acme:error:dns", detail: "NXDOMAIN" };
  const pending = authorizationIs("pending");
  pending.body.challenges.push({ ...pending.body.challenges[0], type: "tls-alpn-01" });
  const authz = inTurn(pending, { status: 502 }, authorizationIs("invalid", { error }));
  const found = await failure({ authz }, { challengeTypes: ["http-01", "tls-alpn-01"] });
  t.match(found, { kind: "validation", problemType: "dns", message: /^http-01: NXDOMAIN$/ });
  t.equal(countOf("newOrder"), 1);
});

t.test("a challenge that was under way at a kill is answered, and its failure costs no type", async (t) => {
  const resume = { url: at("order"), key: own.key };
  const begun = authorizationIs("pending", { status: "processing" });
  const identity = await order(
    {
      order: inTurn(orderIs("pending"), orderIs("valid", { certificate: at("certificate") })),
      authz: inTurn(begun, authorizationIs("valid")),
      certificate: { body: own.cert },
    },
    { resume },
  );
  t.same([identity.chain, countOf("challenge"), countOf("newOrder")], [own.cert, 0, 0]);

  const failed = authorizationIs("invalid");
  await failure(
    { order: orderIs("pending"), authz: inTurn(begun, failed, authorizationIs("pending"), failed) },
    { resume },
  );
  t.same([countOf("challenge"), countOf("newOrder")], [1, 1]);
});

t.test("a deactivated account is told from a refused name", async (t) => {
  const refusal = problem(403, "unauthorized", "Account is not valid");
  const account = { key: newKey(), url: at("account") };
  t.equal((await failure({ newOrder: refusal, newAccount: refusal }, { account })).kind, "account");
  t.equal((await failure({ newOrder: refusal }, { account })).kind, "refused");
  t.match(await rejectionOf((async () => order({}, { account: { key: "x", url: null } }))()), { kind: "local" });
});

t.test("answers that make no sense", async (t) => {
  const cases = [
    [{ newOrder: { ...orderIs("pending"), body: "<html>Log in" } }, "unreachable", /is not ACME: <html>Log in/],
    [{ newOrder: { body: orderIs("pending").body } }, "unreachable", /no https Location/],
    [{ newOrder: orderIs("ready", { finalize: "http://127.0.0.1:1/" }) }, "unreachable", /`finalize`/],
    [{ newOrder: { status: 302, headers: { location: at("order") } } }, "unreachable", /answered 302/],
    [{ newOrder: { body: "x".repeat(2 << 20) } }, "unreachable", /over 1048576 bytes/],
    [{ newOrder: (response) => void response.destroy() }, "unreachable", /no answer from/],
    [{ newOrder: problem(400, "badNonce", "stale") }, "unreachable", /stale/],
    [{ newOrder: orderIs("invalid", { error: problem(0, "caa", "CAA forbids").body }) }, "refused", /CAA forbids/],
    [{ authz: authorizationIs("pending", { token: "../x" }) }, "refused", /not base64url/],
    [{ authz: authorizationIs("pending", {}, "b.test") }, "refused", /b.test, which was not ordered/],
    [{ authz: authorizationIs("pending", { type: "new-01" }) }, "refused", /offers \[new-01\], and not http-01/],
  ];
  for (const [changes, kind, message] of cases) t.match(await failure(changes), { kind, message }, String(message));
  const missing = await failure({ directory: { status: 404 } }, {}, new Client(authority));
  t.match(missing, { kind: "unreachable", message: /directory answered 404/ });
});

t.test("the authority's words become one bounded line", async (t) => {
  const { message } = await failure({ newOrder: problem(400, "malformed", `a\r\nb\x1b[2J${"c".repeat(9000)}`) });
  t.match(message, /^a b\\u001b\[2Jc+$/);
  t.equal(message.length, 2000);
});

t.test("a head or a body that never comes", async (t) => {
  const impatient = new Client(authority, 100);
  for (const directory of [null, (response) => void response.write("{")]) {
    t.match(await failure({ directory }, {}, impatient), { kind: "unreachable", message: /took over 0.1 s/ });
  }
});

t.test("what was issued must fit the key and the names", async (t) => {
  const other = makeCertificate();
  const leaf = own.cert.split(/(?=-----BEGIN)/)[0];
  const cases = [
    [own.cert, newKey(), "a.test", /another key/],
    [own.cert, own.key, "b.test", /not for b.test/],
    [leaf + other.ca, own.key, "a.test", /did not sign it/],
    [own.cert + own.key, own.key, "a.test", /other PEM/],
    [own.cert.slice(0, -40), own.key, "a.test", /cut short/],
    ["{}", own.key, "a.test", /not PEM/],
  ];
  for (const [pem, key, name, message] of cases) t.throws(() => issuedIdentity(pem, key, [name]), { message });
  const later = Date.now() + 100 * 24 * HOUR;
  t.capture(Date, "now", () => later);
  t.throws(() => issuedIdentity(own.cert, own.key, ["a.test"]), { message: /Check this machine's clock/ });
});

t.test("ARI: a serial keeps DER's leading zero, and the next check is within bounds", async (t) => {
  const serialOf = (serial) => {
    const flags = ["-config", "/dev/null", "-subj", "/CN=a", "-addext", "authorityKeyIdentifier=keyid:always"];
    const issuer = ["-addext", "subjectKeyIdentifier=hash", "-key", own.keyFile, "-set_serial", serial];
    return renewalId(openssl(["req", "-x509", ...issuer, ...flags])).split(".")[1];
  };
  t.same(["0x87654321", "0x0102"].map(serialOf), ["AIdlQyE", "AQI"]);
  t.equal(renewalId("not a certificate"), null);

  const body = { suggestedWindow: { start: "2030-01-01T00:00:00Z", end: "2030-01-02T00:00:00Z" } };
  const minutesAfter = async (seconds) => {
    answerWith({ renewalInfo: { body, headers: { "retry-after": seconds } } });
    return Math.round(((await fetchRenewalInfo(client, own.cert)).retryAt - Date.now()) / 60_000);
  };
  t.same([await minutesAfter("0"), await minutesAfter("999999")], [1, 24 * 60]);
  delete answers.directory.body.renewalInfo;
  t.equal(await fetchRenewalInfo(new Client(authority), own.cert), null);
});

t.test("a hook gets its arguments as they are, and none of the router's variables", async (t) => {
  const hook = recordingHook(`[ -z "$ROUTER2G_CLUSTER_SECRET" ]`);
  const mark = join(hook.folder, "mark");
  const record = { name: `$(touch ${mark}) *`, value: `-x'"; touch ${mark}` };
  process.env.ROUTER2G_CLUSTER_SECRET = "secret";
  t.teardown(() => delete process.env.ROUTER2G_CLUSTER_SECRET);
  await runDnsHook(`ZONE=1 ${hook.command}\n`, "set", record);
  t.same(hook.calls(), [["set", record.name, record.value]]);
  t.notOk(existsSync(mark));
  t.match(await rejectionOf(runDnsHook(mark, "set", record)), { message: /status 127: .*(not found|No such)/ });
});

t.test("a hook that takes too long is ended, with what it started", async (t) => {
  const record = { name: "a.test", value: "v" };
  const late = await rejectionOf(runDnsHook("sleep 600; :", "set", record, { timeoutMs: 20 }));
  t.match(late, { kind: "local", message: /did not end in 0.02 s/ });

  const hook = recordingHook(`sleep 600 & echo $! >"$0.pid"; wait`);
  const controller = new AbortController();
  const ended = rejectionOf(runDnsHook(hook.command, "set", record, { signal: controller.signal }));
  const file = `${hook.command}.pid`;
  const pid = await eventually(() => existsSync(file) && parseInt(readFileSync(file, "utf8")), "the hook's child");
  controller.abort();
  await ended;
  await eventually(() => !isAlive(pid), "the hook's child to end");
});
