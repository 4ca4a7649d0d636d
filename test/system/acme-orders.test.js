// Two daemons in turn, on one state directory, against one Pebble.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import tls from "node:tls";
import t from "tap";
import {
  closedPort,
  eventually,
  listen,
  makeCertificate,
  startApp,
  startBus,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";
import { startPebble } from "../../testkit/pebble.js";
import { reloadWith } from "../../testkit/reloading.js";

const [pebble, bus, app] = await Promise.all([
  startPebble(t, { profiles: { usual: 90 * 86_400, short: 6 } }),
  startBus(t),
  startApp(t),
]);
const asked = [];
const asker = await startApp(t, {
  handler(request, response) {
    const name = new URL(request.url, "http://localhost").searchParams.get("domain");
    asked.push(name);
    response.writeHead({ "yes.customer.test": 200, "broken.customer.test": 500 }[name] ?? 403).end();
  },
});

// The hook holds an order in its middle for as long as the gate's file is there.
const folder = temporaryDirectory();
const [hook, gate, calls] = ["hook", "gate", "calls"].map((name) => join(folder, name));
const wait = `if [ "$1" = set ]; then echo "$2" >> ${calls}; while [ -e ${gate} ]; do sleep 0.05; done; fi`;
writeFileSync(hook, `#!/bin/sh\n${wait}\nexec ${pebble.dnsHook} "$@"\n`, { mode: 0o755 });
writeFileSync(calls, "");
const hookCalls = (name) => readFileSync(calls, "utf8").split(`_acme-challenge.${name}\n`).length - 1;
const untilHookCall = (name, count) => eventually(() => hookCalls(name) >= count, `call ${count} of the hook`);

const acme = {
  directory: pebble.directory,
  ca: pebble.caFile,
  profile: "usual",
  domains: ["*.apps.test"],
  ask: `http://127.0.0.1:${asker.port}/allowed`,
  dns_hook: hook,
};
const settingsWith = (more) => ({ nats: bus.url, warmup: 0, jit_warmup: false, acme: { ...acme, ...more } });
const flags = (port) => [
  ...["--port", port, "--tls-port", pebble.tlsPort, "--acme-email", "ops@example.com"],
  ...["--route", `shop.example.com=127.0.0.1:${app.port}`],
];
let daemon = await startDaemon(t, { settings: settingsWith(), args: flags(pebble.httpPort) });
const acmeFolder = join(daemon.stateDir, "acme");
const secureContext = tls.createSecureContext({ ca: pebble.root });

/** The certificate that a client which checks it is served, or an error. */
async function handshake(servername, options) {
  const socket = tls.connect({ host: "127.0.0.1", port: pebble.tlsPort, servername, secureContext, ...options });
  try {
    await once(socket, "secureConnect");
    return socket.getPeerX509Certificate();
  } finally {
    socket.destroy();
  }
}

const served = (name) => eventually(() => handshake(name).catch(() => null), `a certificate for ${name}`);
const rowOf = async (name) =>
  JSON.parse((await daemon.run("certs", "--json")).stdout).find(({ names }) => names[0] === name);
const inState = (name, state) =>
  eventually(() => rowOf(name).then((row) => row?.state === state && row), `${name} to be ${state}`);
const ordered = (name) => daemon.logs.filter((line) => line.msg === "ordering a certificate" && line.name === name);

async function get(client, options) {
  const [response] = await once(client.get({ host: "127.0.0.1", agent: false, ...options }), "response");
  return text(response);
}

t.test("the README's command serves a site, by HTTP-01", async (t) => {
  await daemon.waitForLog({ msg: "ordering a certificate", challenge: "http-01" });
  const site = { port: pebble.tlsPort, servername: "shop.example.com", headers: { host: "shop.example.com" } };
  t.equal(await get(https, { ...site, ca: pebble.root }), "app", "a client that comes during the order waits for it");
  t.equal(pebble.orderCount, 1);
  t.notOk(app.requests.some(({ target }) => target.includes("acme-challenge")));
  t.equal(statSync(acmeFolder).mode & 0o777, 0o700);
  t.same(
    readdirSync(acmeFolder).map((file) => statSync(join(acmeFolder, file)).mode & 0o777),
    [0o600, 0o600, 0o600],
  );
});

t.test("an app's own ACME client gets its challenges", async (t) => {
  const path = "/.well-known/acme-challenge/the-apps-own-token";
  t.equal(await get(http, { port: pebble.httpPort, path, headers: { host: "shop.example.com" } }), "app");
});

t.test("a name from the bus needs acme.domains or acme.ask, and SNI alone orders nothing", async (t) => {
  const before = pebble.orderCount;
  const refused = ["no.customer.test", "broken.customer.test", "*.wild.apps.test", "db.internal"];
  await t.rejects(handshake("unrouted.apps.test"));
  const uris = [...refused, "one.apps.test/path", "yes.customer.test"];
  await bus.publish("router.register", { host: "127.0.0.1", port: app.port, uris, app: "tenant" });
  await Promise.all([served("one.apps.test"), served("yes.customer.test")]);
  t.equal(pebble.orderCount - before, 2);
  t.same([...refused, "unrouted.apps.test"].flatMap(ordered), []);
  t.same([...new Set(asked)].sort(), ["broken.customer.test", "no.customer.test", "yes.customer.test"]);
});

t.test("a wildcard's order by DNS-01 outlasts kill -9 and an upgrade, and covers the names under it", async (t) => {
  const before = pebble.orderCount;
  writeFileSync(gate, "");
  await daemon.addRoute("*.wild.test", app);
  await untilHookCall("wild.test", 1);
  await daemon.addRoute("a.wild.test", app);
  process.kill((await daemon.status()).master.pid, "SIGKILL");
  await untilHookCall("wild.test", 2);
  t.match(await daemon.run("upgrade"), { code: 0 });
  await untilHookCall("wild.test", 3);
  t.ok(await handshake("shop.example.com"), "the new workers have what was issued");
  rmSync(gate);
  t.equal((await served("a.wild.test")).subjectAltName, "DNS:*.wild.test");
  t.equal(pebble.orderCount - before, 1);
});

t.test("a disk that takes no more stops orders, and loses no certificate", async (t) => {
  const { pid } = (await daemon.status()).master;
  const limitFiles = (size) => execFileSync("prlimit", [`--pid=${pid}`, `--fsize=${size}:`]);
  const before = pebble.orderCount;
  writeFileSync(gate, "");
  await daemon.addRoute("*.full.test", app);
  await untilHookCall("full.test", 1);
  limitFiles(0);
  rmSync(gate);
  await served("a.full.test");
  await bus.publish("router.register", { host: "127.0.0.1", port: app.port, uris: ["later.apps.test"] });
  t.match((await inState("later.apps.test", "held_back")).last_error, /cannot write to .*acme/);
  t.equal(pebble.orderCount - before, 1);
  const file = join(acmeFolder, "certificate-_.full.test.json");
  t.notOk(existsSync(file));
  limitFiles("unlimited");
  await served("later.apps.test");
  t.ok(existsSync(file));
});

t.test("short certificates are renewed under load, and no handshake fails", async (t) => {
  await reloadWith(daemon, settingsWith({ profile: "short" }));
  await daemon.addRoute("short.test", app);
  // On a busy machine a renewal takes longer than these last. test/certificates/orders.test.js checks its time.
  const serial = async () => (await handshake("short.test", { rejectUnauthorized: false })).serialNumber;
  const serials = new Set([await eventually(() => serial().catch(() => null), "the first certificate")]);
  const client = () => eventually(async () => serials.add(await serial()).size >= 3, "two renewals");
  const sleeper = { host: "127.0.0.1", port: app.port, uris: ["asleep.apps.test"], sleep: "asleep" };
  await bus.publish("router.register", sleeper);
  await t.resolves(Promise.all([client(), client(), client()]));
  const itsSerials = new Set();
  const isRenewed = async () => {
    const certificate = await handshake("asleep.apps.test", { rejectUnauthorized: false }).catch(() => null);
    return certificate?.subjectAltName === "DNS:asleep.apps.test" && itsSerials.add(certificate.serialNumber).size >= 2;
  };
  await t.resolves(eventually(isRenewed, "a renewal"), "that of a sleeping route too");
  await bus.publish("router.unregister", sleeper);
  await eventually(async () => (await rowOf("asleep.apps.test"))?.state !== "renewing", "its last renewal to end");
  await daemon.removeRoute("short.test");
  await eventually(async () => (await rowOf("short.test")).state !== "renewing", "the last renewal to end");
});

t.test("an authority that limits us is left alone, and the second one is used", async (t) => {
  const identity = makeCertificate();
  let posts = 0;
  const server = https.createServer(identity, (request, response) => {
    const at = (path) => `https://${request.headers.host}/${path}`;
    response.setHeader("Replay-Nonce", "nonce");
    if (request.method !== "POST") {
      return response.end(JSON.stringify({ newNonce: at("nonce"), newAccount: at("account"), newOrder: at("order") }));
    }
    posts++;
    response.writeHead(429, { "Content-Type": "application/problem+json", "Retry-After": "7200" });
    response.end(JSON.stringify({ type: "urn:ietf:params:acme:error:rateLimited", detail: "too many of them" }));
  });
  const { port } = await listen(t, server, {});
  const limited = { directory: `https://127.0.0.1:${port}/dir`, ca: identity.ca + pebble.ca, profile: undefined };
  const down = `https://${closedPort(t).address}/dir`;

  await reloadWith(daemon, settingsWith({ ...limited, fallback: down }));
  const row = await inState("shop.example.com", "failing");
  await eventually(async () => /ECONNREFUSED/.test((await rowOf("shop.example.com")).last_error), "the second to fail");
  t.match((await rowOf("shop.example.com")).last_error, /too many of them/);
  t.ok(row.not_after > Date.now() && (await handshake("shop.example.com")), "the old certificate stays");
  await eventually(
    async () => !/"(?:order|renew)ing"/.test((await daemon.run("certs", "--json")).stdout),
    "all to fail",
  );

  const postsBefore = posts;
  await reloadWith(daemon, settingsWith({ ...limited, fallback: pebble.directory }));
  await daemon.addRoute("second.test", app);
  await served("second.test");
  t.equal(posts, postsBefore, "not even a reload ends the wait that it asked for");
  await daemon.removeRoute("second.test");
});

t.test(
  "after a restart, a name waits for the ports, and with only the TLS port is proved by TLS-ALPN-01",
  async (t) => {
    const { serialNumber } = await handshake("shop.example.com");
    await daemon.stop();
    t.notMatch(daemon.stdout + daemon.stderr, /PRIVATE KEY/);
    const settings = { ...settingsWith(), warmup: "1500ms", shut_during_warmup: true };
    const args = [...flags(0), "--route", `alpn.test=127.0.0.1:${app.port}`];
    daemon = await startDaemon(t, { settings, args, stateDir: daemon.stateDir });
    await served("alpn.test");
    t.equal((await handshake("shop.example.com")).serialNumber, serialNumber);
    t.same(
      ordered("alpn.test").map(({ challenge }) => challenge),
      ["http-01", "tls-alpn-01"],
    );
    t.same(ordered("shop.example.com"), []);
  },
);
