import { readFileSync, writeFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { join } from "node:path";
import t from "tap";
import { WebSocketServer } from "ws";
import { register } from "../../testkit/http2-backends.js";
import {
  clientFrame,
  closedPort,
  eachTransport,
  eventually,
  HTTP1_DOWNSTREAMS,
  KB,
  listen,
} from "../../testkit/index.js";
import { makeCertificate, MB, noise, Payload, request, serverFrame, startApp, startBus } from "../../testkit/index.js";
import { openssl, startDaemon, startRawBackend, summarize, temporaryDirectory } from "../../testkit/index.js";
import { routesOf, untilAnswers } from "../../testkit/operator.js";
import { reloadWith } from "../../testkit/reloading.js";

const directory = temporaryDirectory();

/** As `openssl req -x509` makes them: marked as an authority. */
function selfSigned(name, ...extensions) {
  const keyFile = join(directory, `${name}.key`);
  const cert = openssl([
    ...["req", "-x509", "-config", "/dev/null", "-nodes", "-subj", `/CN=${name}`, "-keyout", keyFile],
    ...["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    ...["basicConstraints=critical,CA:TRUE", ...extensions].flatMap((extension) => ["-addext", extension]),
  ]);
  return { cert, key: readFileSync(keyFile, "utf8"), ca: cert };
}

function expired({ certFile, keyFile, caFile, key }) {
  const requestFile = join(directory, "expired.csr");
  openssl(["x509", "-x509toreq", "-in", certFile, "-key", keyFile, "-copy_extensions", "copy", "-out", requestFile]);
  const issuer = ["-CA", caFile, "-CAkey", caFile.replace(/crt$/, "key")];
  return {
    key,
    cert: openssl(["x509", "-req", "-in", requestFile, ...issuer, "-copy_extensions", "copy", "-days", "-1"]),
  };
}

function expiredAuthority(name) {
  const { cert, key } = selfSigned(name, `subjectAltName=DNS:${name}`);
  const certFile = join(directory, `${name}.crt`);
  writeFileSync(certFile, cert);
  const lapsed = openssl(["x509", "-in", certFile, "-key", join(directory, `${name}.key`), "-days", "-1"]);
  return { cert: lapsed, key, ca: lapsed };
}

const ALPHA = makeCertificate({ names: ["alpha", "*.apps.test"], intermediates: 1 });
const BETA = makeCertificate({ names: ["beta"] });
const STRANGER = makeCertificate({ names: ["alpha"] });
const ROUTER = makeCertificate({ names: ["router"] });
const OWN_CA = selfSigned("own", "subjectAltName=DNS:own");
const NO_NAMES = selfSigned("bare");
const EXPIRED = expired(BETA);
const EXPIRED_OWN_CA = expiredAuthority("lapsed");
const AUTHORITIES = [ALPHA, BETA, OWN_CA, NO_NAMES, EXPIRED_OWN_CA].map(({ ca }) => ca).join("");
const PROTOCOLS = ["http1", "http2"];
const VERSIONS = ["TLSv1.2", "TLSv1.3"];
const WANTS_CERTIFICATE = { requestCert: true, ca: ROUTER.ca };

let filesWritten = 0;
function fileOf(text) {
  const file = join(directory, `${++filesWritten}.pem`);
  writeFileSync(file, text);
  return file;
}

/** An app that echoes bodies and messages, in either version of HTTP. `seen` lists its requests. */
async function startTlsApp(t, { cert, key }, serverName, options) {
  const seen = [];
  const server = createSecureServer({ cert, key, allowHTTP1: true, ...options }, (request, response) => {
    const { socket, httpVersion } = request;
    const client = socket.getPeerCertificate().subjectaltname;
    seen.push({ httpVersion, tls: socket.getProtocol(), sni: socket.servername, client, port: socket.remotePort });
    request.pipe(response);
  });
  new WebSocketServer({ server }).on("connection", (socket) => socket.on("message", (data) => socket.send(data)));
  return { ...(await listen(t, server, {})), serverName, seen, server };
}

const MISMATCH = [503, "Service Unavailable", "backend_name_mismatch"];
const UNTRUSTED = [526, "Invalid SSL Certificate", "backend_untrusted"];
const HANDSHAKE = [525, "SSL Handshake Failed", "backend_handshake_failed"];
const named = async (backend) => ({ ...(await backend), serverName: "alpha" });

/** Each is `[start, status, reason, cause]`, for a router that has no certificate of its own. */
const FAILURES = {
  "another app's certificate": [(t) => startTlsApp(t, BETA, "alpha"), ...MISMATCH],
  "another app's certificate, in TLS 1.2": [
    (t) => startTlsApp(t, BETA, "alpha", { maxVersion: "TLSv1.2" }),
    ...MISMATCH,
  ],
  "a name two labels below a wildcard": [(t) => startTlsApp(t, ALPHA, "a.b.apps.test"), ...MISMATCH],
  "an address that the certificate lacks": [(t) => startTlsApp(t, ALPHA, "127.0.0.9"), ...MISMATCH],
  "a name that no certificate could hold": [(t) => startTlsApp(t, ALPHA, "not/a..name"), ...MISMATCH],
  "a name that is itself a wildcard": [(t) => startTlsApp(t, ALPHA, "*.apps.test"), ...MISMATCH],
  "a name that starts with a dot": [(t) => startTlsApp(t, ALPHA, ".apps.test"), ...MISMATCH],
  "a name that is only the common name": [(t) => startTlsApp(t, NO_NAMES, "bare"), ...MISMATCH],
  "a self-signed certificate for another name": [(t) => startTlsApp(t, OWN_CA, "alpha"), ...MISMATCH],
  "an unknown authority": [(t) => startTlsApp(t, STRANGER, "alpha"), ...UNTRUSTED],
  "an unknown authority and another name": [(t) => startTlsApp(t, STRANGER, "beta"), ...UNTRUSTED],
  "an expired certificate": [(t) => startTlsApp(t, EXPIRED, "beta"), ...UNTRUSTED],
  "an expired certificate that is its own authority": [(t) => startTlsApp(t, EXPIRED_OWN_CA, "lapsed"), ...UNTRUSTED],
  "plain HTTP": [(t) => named(startApp(t)), ...HANDSHAKE],
  "a close in the handshake": [(t) => named(startRawBackend(t, { onConnection: (wire) => wire.end() })), ...HANDSHAKE],
  "TLS 1.1": [
    (t) => startTlsApp(t, ALPHA, "alpha", { minVersion: "TLSv1.1", maxVersion: "TLSv1.1", ciphers: "ALL@SECLEVEL=0" }),
    ...HANDSHAKE,
  ],
  "a demand for a certificate": [
    (t) => startTlsApp(t, ALPHA, "alpha", WANTS_CERTIFICATE),
    ...[496, "SSL Certificate Required", "backend_refused_certificate"],
  ],
  "a demand for a certificate, in TLS 1.2": [
    (t) => startTlsApp(t, ALPHA, "alpha", { ...WANTS_CERTIFICATE, maxVersion: "TLSv1.2" }),
    ...HANDSHAKE,
  ],
  "a closed port": [
    (t) => named(closedPort(t)),
    ...[502, "Bad Gateway: Registered endpoint failed to handle the request.", "connect_failed"],
  ],
};

const DETAILS = {
  backend_name_mismatch: /for '.+'$|no alternative names/,
  backend_untrusted: /its issuer 'CN=root'|expired on 20/,
  backend_handshake_failed:
    /plain HTTP|closed the connection|no version of TLS|alert (?:protocol_version|handshake_failure)/,
  connect_failed: "ECONNREFUSED",
};

const ONE_OF_EACH_KIND = [
  "another app's certificate",
  "an unknown authority",
  "plain HTTP",
  "a demand for a certificate",
];

let hostsNamed = 0;

/** Puts the backends on a new route, and returns its host. */
async function routeTo(daemon, protocol, ...backends) {
  const host = `app${++hostsNamed}.test`;
  for (const backend of backends) await register(daemon, host, backend, { protocol });
  return host;
}

const post = (daemon, host, body) => request(daemon.port, { host, method: "POST", body });
const addressesOf = async (daemon, host) => ((await routesOf(daemon))[host] ?? []).map(({ address }) => address);

async function testSuccesses(t, daemon, protocol) {
  for (const [name, certificate, serverName, sni, versions = ["TLSv1.3"]] of [
    ["a chain", ALPHA, "alpha", "alpha", VERSIONS],
    ["a name in capitals, with a last dot", ALPHA, "ALPHA.", "alpha"],
    ["a wildcard", ALPHA, "one.apps.test", "one.apps.test"],
    ["an address", BETA, "127.0.0.1", false],
    ["a self-signed certificate that is its own authority", OWN_CA, "own", "own"],
  ]) {
    for (const tls of versions) {
      const app = await startTlsApp(t, certificate, serverName, { maxVersion: tls });
      const host = await routeTo(daemon, protocol, app);
      const bodies = [(await post(daemon, host, "one")).body, (await post(daemon, host, "two")).body];
      const expected = { httpVersion: protocol === "http2" ? "2.0" : "1.1", tls, sni, port: app.seen[0]?.port };
      t.has(
        [bodies, app.seen],
        [
          ["one", "two"],
          [expected, expected],
        ],
        `${name}, ${tls}, on one connection`,
      );
    }
  }

  const host = await routeTo(daemon, protocol, await startTlsApp(t, ALPHA, "alpha"));
  const session = await HTTP1_DOWNSTREAMS[0].connect(daemon);
  const call = session.send({ host, method: "POST", length: 4 * MB });
  const sent = new Payload().pour(4 * MB, (piece) => call.write(piece));
  await call.head();
  t.strictSame(await summarize(() => call.body.next()), await sent, "a long body passes both ways");

  const message = noise(300 * KB);
  const tunnel = await session.openWebSocket({ host }).tunnel();
  tunnel.write(clientFrame(message));
  const echo = Buffer.from(serverFrame(message), "latin1");
  t.ok(echo.equals(await tunnel.readBytes(echo.length)), "and so does a WebSocket's message");
  session.close();
}

async function testFailure(t, daemon, protocol, [start, status, reason, cause]) {
  const bad = await start(t);
  const host = await routeTo(daemon, protocol, bad);
  const response = await post(daemon, host, "secret");
  t.strictSame([response.status, response.body], [status, `${status} ${reason}\n`]);
  t.match(response.fields.get("x-cf-routererror"), /^endpoint_failure \(.+\)$/);
  t.match(await daemon.waitForLog({ host, status }), { cause, ...(cause in DETAILS && { detail: DETAILS[cause] }) });
  const routerError = async () => (await request(daemon.port, { host })).fields.get("x-cf-routererror");
  await eventually(async () => (await routerError()) === "no_endpoints", "the endpoint to leave");

  const good = await startTlsApp(t, ALPHA, "alpha");
  const shared = await routeTo(daemon, protocol, bad, good);
  // Until TLS 1.3 has refused the router's certificate the body is being sent, and only a short one is held.
  const body = noise(status === 496 ? 60 * KB : 200 * KB);
  for (let turn = 0; turn < 2; turn++) t.ok((await post(daemon, shared, body)).body === body, "another gets the body");
  await eventually(async () => `${await addressesOf(daemon, shared)}` === good.address, "the endpoint to leave");
  t.strictSame([good.seen.length, bad.seen ?? bad.requests ?? []], [2, []]);
}

async function testTakeover(t, daemon, protocol) {
  const app = await startTlsApp(t, ALPHA, "alpha");
  const alpha = await routeTo(daemon, protocol, app);
  t.equal((await post(daemon, alpha, "hello")).status, 200);
  const beta = await routeTo(daemon, protocol, { ...app, serverName: "beta" });
  t.equal((await post(daemon, beta, "secret")).status, 503, "a pooled connection does not serve another name");
  await register(daemon, alpha, { ...app, serverName: "gamma" }, { protocol });
  t.equal((await post(daemon, alpha, "secret")).status, 503, "nor the same route under a new name");
  t.equal(app.seen.length, 1);
}

eachTransport(t, async (t, transport) => {
  const timeouts = { backend_idle: "2m", connect: "20s" };

  const bus = await startBus(t);
  const daemon = await startDaemon(t, {
    transport,
    settings: { timeouts, backend_tls: { ca: fileOf(AUTHORITIES) } },
    args: ["--nats", bus.url],
  });

  await t.test("a router with no certificate of its own", async (t) => {
    for (const protocol of PROTOCOLS) {
      await t.test(`${protocol}: good certificates`, (t) => testSuccesses(t, daemon, protocol));
      await t.test(`${protocol}: a port with another's name`, (t) => testTakeover(t, daemon, protocol));
      for (const [name, row] of Object.entries(FAILURES)) {
        if (protocol === "http2" && !ONE_OF_EACH_KIND.includes(name)) continue;
        await t.test(`${protocol}: ${name}`, (t) => testFailure(t, daemon, protocol, row));
      }
    }
    t.strictSame(
      daemon.logs.filter(({ level }) => level >= 50),
      [],
    );
  });

  await t.test("a router with a certificate, static routes and a bus", async (t) => {
    const [app, plain] = await Promise.all([startTlsApp(t, ALPHA, "alpha"), startApp(t)]);
    const targets = [`https://${app.address}`];
    const routes = [
      { uri: "by-address.test", targets },
      { uri: "named.test", targets, server_name: "alpha", protocol: "http2" },
      { uri: "wrong.test", targets, server_name: "beta" },
      { uri: "cleartext.test", targets: [plain.address], protocol: "http2" },
    ];
    const backendTls = { ca: fileOf(AUTHORITIES), cert: ROUTER.certFile, key: ROUTER.keyFile };
    await reloadWith(daemon, { transport, timeouts, routes, backend_tls: backendTls });

    for (const host of ["by-address.test", "named.test"]) t.equal((await post(daemon, host, "hi")).body, "hi");
    t.has(app.seen, [{ httpVersion: "1.1" }, { httpVersion: "2.0", sni: "alpha" }]);
    t.match((await post(daemon, "cleartext.test", "hi")).fields.get("x-cf-routererror"), "does not speak HTTP/2");
    t.equal((await post(daemon, "wrong.test", "hi")).status, 503);

    await eventually(async () => (await daemon.status()).bus === "connected", "the bus");
    const announcement = { host: app.host, port: plain.port, tls_port: app.port, uris: ["bus.test"] };
    await bus.publish("router.register", { ...announcement, server_cert_domain_san: "alpha" });
    t.equal((await untilAnswers(daemon, "bus.test", 200)).body, "", "tls_port replaces port");
    app.server.setSecureContext(BETA);
    await bus.publish("router.register", {
      ...announcement,
      uris: ["old.test"],
      server_cert_domain_san: "x.apps.test",
    });
    await untilAnswers(daemon, "old.test", 503);
    await eventually(async () => (await addressesOf(daemon, "old.test")).length === 0, "the bus's endpoint to leave");
    await daemon.waitForLog({ msg: "removed a TLS endpoint that failed", cause: "backend_name_mismatch" });
    t.strictSame(await addressesOf(daemon, "wrong.test"), [app.address], "a static one stays");

    for (const protocol of PROTOCOLS) {
      for (const maxVersion of VERSIONS) {
        const strict = await startTlsApp(t, ALPHA, "alpha", { ...WANTS_CERTIFICATE, maxVersion });
        await post(daemon, await routeTo(daemon, protocol, strict), "hi");
        t.match(
          strict.seen,
          [{ client: /DNS:router/ }],
          `${protocol}, ${maxVersion}: the router shows its certificate`,
        );
      }
    }

    await t.test("a connection that was busy during a reload is not trusted after it", async (t) => {
      const calls = [];
      for (const protocol of PROTOCOLS) {
        const host = await routeTo(daemon, protocol, await startTlsApp(t, BETA, "beta"));
        const call = (await HTTP1_DOWNSTREAMS[0].connect(daemon)).send({ host, method: "POST", streaming: true });
        await call.write("busy");
        await call.head();
        calls.push([host, call]);
      }
      writeFileSync(backendTls.ca, ALPHA.ca);
      t.has(await daemon.run("reload"), { code: 0 });
      for (const [host, call] of calls) {
        await call.end();
        t.equal(await call.body.rest(), "busy");
        t.equal((await post(daemon, host, "hi")).status, 526);
      }
    });
  });
});
