import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { nkeys } from "nats";
import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { BusDialler } from "#lib/registry/bus/dialler";
import {
  makeCertificate,
  spawnCommand,
  spawnDaemon,
  startApp,
  startBus,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";
import { untilAnswers } from "../../testkit/operator.js";

const directory = temporaryDirectory();
const [server, client] = [makeCertificate({ names: ["bus.test"] }), makeCertificate()];
const TLS = ["--tls", "--tlscert", server.certFile, "--tlskey", server.keyFile];
const MUTUAL_TLS = [...TLS, "--tlsverify", "--tlscacert", client.caFile];

function file(name, text) {
  writeFileSync(join(directory, name), text);
  return join(directory, name);
}

const seedOf = (pair) => Buffer.from(pair.getSeed()).toString();
const diallerFor = (url, bus) => new BusDialler({ nats: [url], bus: { ...DEFAULT_SETTINGS.bus, ...bus } });

/** "connected", or the advice that is given. */
async function outcomeOf(dialler) {
  const outcome = await dialler.dial();
  if (Array.isArray(outcome)) return outcome[0].advice ?? outcome[0].cause;
  await outcome.close();
  return "connected";
}
const attempt = (url, bus) => outcomeOf(diallerFor(url, bus));

function signJwt(issuer, subject, type) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const limits = { subs: -1, data: -1, payload: -1 };
  const nats = { type, version: 2, ...limits, limits: { ...limits, conn: -1, wildcards: true } };
  const claims = { iat: 1, iss: issuer.getPublicKey(), sub: subject.getPublicKey(), nats };
  const signed = `${encode({ typ: "JWT", alg: "ed25519-nkey" })}.${encode(claims)}`;
  return `${signed}.${Buffer.from(issuer.sign(Buffer.from(signed))).toString("base64url")}`;
}

function credsFor(account, user = nkeys.createUser()) {
  const block = (label, text) => `-----BEGIN ${label}-----\r\n${text}\r\n------END ${label}------`;
  return `${block("NATS USER JWT", signJwt(account, user, "user"))}\r\n\r\n${block("USER NKEY SEED", seedOf(user))}`;
}

t.jobs = 3;

t.test("a user and a password, which outrank those of a URL", async (t) => {
  const { url } = await startBus(t, { args: ["--user", "ops", "--pass", "007"] });
  t.equal(await attempt(url.replace("//", "//old:stale@"), { user: "ops", password: "007" }), "connected");
  t.equal(await attempt(url.replace("//", "//ops@"), { password: "007" }), "connected");
  t.match(await attempt(url, { user: "ops", password: "7" }), /refused the credentials/);
  t.match(await attempt(url, { user: "ops", password: "007", tls: true }), /does not offer TLS/);
});

t.test("a token", async (t) => {
  const { url } = await startBus(t, { args: ["--auth", "s3cret"] });
  t.equal(await attempt(url, { token: "s3cret" }), "connected");
  t.equal(await attempt(url.replace("//", "//s3cret@")), "connected");
  t.match(await attempt(url, { token: "other" }), /refused the credentials/);
});

t.test("a bare seed, which is read again for each connection", async (t) => {
  const user = nkeys.createUser();
  const config = file("nkey.conf", `authorization { users: [{ nkey: ${user.getPublicKey()} }] }`);
  const { url } = await startBus(t, { args: ["-c", config] });
  const dialler = diallerFor(url, { credentials: file("user.nk", seedOf(nkeys.createUser())) });
  t.match(await outcomeOf(dialler), /refused the credentials/);
  file("user.nk", `${seedOf(user)}\n`);
  t.equal(await outcomeOf(dialler), "connected");
  file("user.nk", "");
  t.equal(await outcomeOf(dialler), "connected", "a file that is half written is passed over");
});

t.test("TLS with an authority of one's own", async (t) => {
  const { url } = await startBus(t, { args: TLS });
  t.equal(await attempt(url, { ca: server.caFile }), "connected", "an address is checked as an address");
  t.equal(await attempt(url, { ca: server.ca }), "connected");
  t.match(await attempt(url), /not trusted/);
  t.match(await attempt(url, { ca: client.caFile }), /not trusted/);
  t.match(await attempt(url.replace("127.0.0.1", "localhost"), { ca: server.caFile }), /for another host/);
});

t.test("a client certificate", async (t) => {
  const { url } = await startBus(t, { args: MUTUAL_TLS });
  t.equal(await attempt(url, { ca: server.ca, cert: client.cert, key: client.key }), "connected");
  t.equal(await attempt(url, { ca: server.ca, cert: file("both.pem", client.cert + client.key) }), "connected");
  t.match(await attempt(url, { ca: server.ca }), /wants a client certificate/);
  t.match(await attempt(url, { ca: server.ca, cert: server.cert, key: server.key }), /wants a client certificate/);
});

t.test("a file that cannot be used is an error at start, which quotes no secret", async (t) => {
  const seed = seedOf(nkeys.createUser());
  const cases = [
    [{ credentials: file("damaged.nk", seed.slice(0, 30) + "A".repeat(28)) }, /damaged\.nk holds no valid NKey seed/],
    [{ credentials: file("account.nk", seedOf(nkeys.createAccount())) }, /no valid NKey seed of a user/],
    [{ credentials: join(directory, seed) }, /^bus\.credentials holds a seed, and not a path/],
    [{ ca: join(directory, "absent.pem") }, /cannot read .*absent\.pem/],
    [{ cert: client.cert, key: server.key }, /^(?![^]*BEGIN).*does not match/],
    [{ key: client.keyFile }, /Set bus\.cert/],
    [{ password: "s3cret" }, /Set bus\.user/],
  ];
  for (const [bus, message] of cases) t.throws(() => diallerFor("127.0.0.1:1", bus), { message, status: 2 });
  const { url } = await startBus(t);
  const settings = { nats: url, bus: { credentials: join(directory, "absent.creds") } };
  const { code, stderr } = await spawnDaemon(t, { settings }).exited();
  t.equal(code, 2);
  t.match(stderr, /^.*cannot read the credentials file .*absent\.creds: there is no such file\n.*\n$/);
});

t.test("the router and `register` meet by .creds files over mutual TLS, and show no secret", async (t) => {
  const [operator, account] = [nkeys.createOperator(), nkeys.createAccount()];
  const config = [
    `operator: ${file("operator.jwt", signJwt(operator, operator, "operator"))}`,
    "resolver: MEMORY",
    `resolver_preload { ${account.getPublicKey()}: "${signJwt(operator, account, "account")}" }`,
  ];
  const { url } = await startBus(t, { args: ["-c", file("operator.conf", config.join("\n")), ...MUTUAL_TLS] });
  const credentials = file("user.creds", credsFor(nkeys.createAccount()));
  const bus = { credentials, ca: server.caFile, cert: client.certFile, key: client.keyFile };
  const env = Object.fromEntries(Object.entries(bus).map(([key, path]) => [`ROUTER2G_BUS_${key.toUpperCase()}`, path]));
  const app = await startApp(t);
  const command = spawnCommand(["register", "a.test", "--port", app.port, "--nats", url], { env });
  t.teardown(() => command.close());
  const daemon = await startDaemon(t, { settings: { nats: url, bus } });
  t.match(await daemon.waitForLog({ cause: "AUTHORIZATION_VIOLATION" }), { advice: /refused the credentials/ });
  await command.waitForOutput(/waiting for the bus .*refused the credentials/);

  const refused = readFileSync(credentials, "utf8");
  const accepted = credsFor(account);
  file("user.creds", accepted);
  await untilAnswers(daemon, "a.test", 200);
  const shown = [daemon, command].map(({ stdout, stderr }) => stdout + stderr) + JSON.stringify(await daemon.status());
  for (const secret of (refused + accepted + client.key).match(/[\w+/]{50,}/g)) t.notOk(shown.includes(secret));
});
