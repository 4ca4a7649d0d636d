import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { Duplex } from "node:stream";
import { connect as connectTls } from "node:tls";
import t from "tap";
import {
  connect,
  eachTransport,
  eventually,
  formatHead,
  makeCertificate,
  startApp,
  startDaemon,
  temporaryDirectory,
  within,
} from "../../testkit/index.js";
import { filesOf, reloadWith } from "../../testkit/reloading.js";
import { GOOD_HEADERS } from "../../testkit/proxy-headers.js";

const VERSIONS = ["TLSv1.2", "TLSv1.3"];
const HEADER = "x-forwarded-client-cert";
const NO_IPV6 =
  !Object.values(networkInterfaces())
    .flat()
    .some(({ address }) => address === "::1") && "there is no ::1";

const SERVED = {
  fallback: makeCertificate({ days: 10 }),
  wildcard: makeCertificate({ names: ["*.shop.test"] }),
  exact: makeCertificate({ names: ["WWW.shop.test", "shop.example"], type: "rsa", intermediates: 1 }),
};
const [member, stranger] = [makeCertificate({ intermediates: 1 }), makeCertificate()];

const only = (version) => ({ minVersion: version, maxVersion: version });
const showing = ({ cert, key }) => ({ cert, key });
const derOf = ({ cert }) => new X509Certificate(cert).raw.toString("base64");

/** Sends one request, and returns its connection and the fields that the app got. */
async function visit(connecting, fields) {
  const wire = await connecting;
  wire.write(formatHead("GET / HTTP/1.1", { Host: "app.test", ...fields }));
  return { wire, socket: wire.socket, received: JSON.parse((await wire.readMessage()).body) };
}

/** Begins a handshake whose ClientHello comes in two pieces. `meanwhile` runs before the client's second flight. */
async function slowHandshake(daemon, options, meanwhile) {
  const wire = await daemon.connect({ port: daemon.tlsPort });
  let flights = 0;
  async function send(bytes) {
    if (++flights === 2) await meanwhile();
    await wire.write(bytes.subarray(0, 3));
    if (flights === 1) await daemon.status();
    await wire.write(bytes.subarray(3));
  }
  const socket = new Duplex({ read() {}, write: (bytes, _, done) => void send(bytes).then(() => done(), done) });
  wire.socket.on("data", (bytes) => socket.push(bytes));
  const secured = connectTls({ socket, ca: SERVED.fallback.ca, servername: "localhost", ...options }).resume();
  const [session] = await within(once(secured, "session"), "a session ticket");
  return session;
}

const app = await startApp(t, { handler: (request, response) => response.end(JSON.stringify(request.headers)) });
const args = ["--route", `app.test=${app.address}`];

eachTransport(t, async (t, transport) => {
  const daemon = await startDaemon(t, { transport, certificate: SERVED.fallback, args });
  const configure = (tls, more) =>
    reloadWith(daemon, { transport, tls: { port: 0, ...filesOf(SERVED.fallback), ...tls }, ...more });
  const ask = (options, fields) => visit(daemon.connectTls(options), fields);
  const refused = (t, options, message) => t.rejects(ask(options), { code: /SSL|ECONNRESET|EPIPE|CUT_SHORT/ }, message);

  async function servedFor(servername, version) {
    const ca = Object.values(SERVED).map(({ ca }) => ca);
    const { socket } = await ask({ servername, ca, checkServerIdentity() {}, ...only(version) });
    return Object.keys(SERVED).find(
      (name) => derOf(SERVED[name]) === socket.getPeerCertificate().raw.toString("base64"),
    );
  }

  t.test("a certificate near its end is warned of at start and at each reload", async (t) => {
    const pattern = /leaf\.crt expires within 10 days/;
    t.match(await daemon.waitForLog(({ msg }) => pattern.test(msg)), { level: 40 });
    t.match((await configure({})).warnings, [pattern]);
  });

  t.test("SNI", async (t) => {
    await configure({ certificates: [SERVED.wildcard, SERVED.exact].map(filesOf) });
    const wanted = {
      "www.shop.test": "exact",
      "Www.SHOP.test": "exact",
      "shop.example": "exact",
      "cart.shop.test": "wildcard",
      "CART.Shop.Test": "wildcard",
      "shop.test": "fallback",
      "a.cart.shop.test": "fallback",
      unknown: "fallback",
      "": "fallback",
    };
    for (const version of VERSIONS) {
      const found = {};
      for (const name of Object.keys(wanted)) found[name] = await servedFor(name, version);
      t.strictSame(found, wanted, version);
      const named = { ...only(version), servername: "shop.example", ca: SERVED.exact.ca };
      const session = await slowHandshake(daemon, named, () => {});
      t.ok((await ask({ ...named, session })).socket.isSessionReused(), "a hello in pieces, and its session");
    }
  });

  t.test("a directory, read again at each reload", async (t) => {
    const directory = temporaryDirectory();
    const served = async (files) => {
      for (const [name, text] of Object.entries(files)) writeFileSync(join(directory, name), text);
      await configure({ cert: null, key: null, directory });
      return [await servedFor("www.shop.test"), await servedFor("")];
    };
    t.strictSame(await served({ "w.crt": SERVED.wildcard.cert, "w.key": SERVED.wildcard.key }), [
      "wildcard",
      "wildcard",
    ]);
    t.strictSame(await served({ "x.pem": SERVED.exact.key + SERVED.exact.cert }), ["exact", "wildcard"]);
    t.strictSame(await served({ "default.pem": SERVED.fallback.cert + SERVED.fallback.key }), ["exact", "fallback"]);
    const broken = { "ca.crt": "", "x.pem": stranger.key + SERVED.exact.cert };
    t.strictSame(await served(broken), ["exact", "fallback"], "a bad entry keeps its last good certificate");
    // The master keeps the last good certificates, whatever the transport.
    if (transport !== "portable") return;
    t.has(await daemon.run("upgrade"), { code: 0 });
    t.equal(await servedFor("www.shop.test"), "exact", "through an upgrade too");
  });

  t.test("a refused handshake is logged once in a while, and a scan or a check never", async (t) => {
    await configure({ client_auth: "request", client_ca: member.caFile });
    for (const bytes of [
      "",
      "\x16",
      "\x16\x03\x01\x02\x00\x01",
      "\x16\x03\x01\x00\x04\x01\0\0\0",
      "\x16garbage",
      `\x16\x03\0\0\x2d\x01\0\0\x29\x03\0${"r".repeat(32)}\0\0\x02\0\x2f\x01\0`,
      "\0\0\0",
    ]) {
      const wire = await daemon.connect({ port: daemon.tlsPort });
      wire.end(bytes);
      await wire.ended();
    }
    for (let turn = 0; turn < 5; turn++) await refused(t, showing(stranger));
    await refused(t, { ALPNProtocols: ["imap"] });
    await daemon.waitForLog({ msg: "a client's TLS handshake failed" });
    const lines = daemon.logs.filter(({ msg }) => /client.* TLS|TLS client/.test(msg));
    t.equal(lines.length, 2);
    t.match(lines, [
      { peer: "127.0.0.1", cause: /^the certificate of 'CN=leaf' .* its issuer 'CN=root'$/ },
      { peer: "127.0.0.1", cause: "there is no protocol in common (ALPN)" },
    ]);
  });

  t.test("versions and ciphers", async (t) => {
    const cipherOf = async (options) => (await ask(options)).socket.getCipher().name;
    await configure({ min_version: "1.3" });
    await refused(t, only("TLSv1.2"), "below the least version");
    t.equal((await ask()).socket.getProtocol(), "TLSv1.3");

    const { warnings } = await configure({ ciphers: "RC4-SHA:TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256" });
    t.match(warnings[0], /not supported.*RC4-SHA/);
    t.equal(await cipherOf(only("TLSv1.2")), "ECDHE-ECDSA-CHACHA20-POLY1305");
    await refused(t, { ...only("TLSv1.2"), ciphers: "ECDHE-ECDSA-AES128-GCM-SHA256" }, "a suite that is not listed");
    t.match(await cipherOf(only("TLSv1.3")), /^TLS_/, "a version that the list leaves out is still served");

    await configure({ ciphers: ["TLS_CHACHA20_POLY1305_SHA256", "TLS_AES_256_GCM_SHA384"] });
    t.equal(await cipherOf(only("TLSv1.3")), "TLS_CHACHA20_POLY1305_SHA256", "the list's order wins over the client's");
    await t.rejects(configure({ ciphers: "RC4-SHA" }), { status: 2, message: /none of these ciphers/ });
  });

  for (const version of VERSIONS) {
    const forwarded = async (options) => (await ask({ ...only(version), ...options })).received[HEADER];
    const sessionOf = async (options) => {
      const { wire } = await ask({ ...only(version), ...options });
      return eventually(() => wire.session, "a session ticket");
    };

    t.test(`client certificates in ${version}`, async (t) => {
      await configure({ client_auth: "none" });
      t.equal(await forwarded(showing(member)), undefined, "none: it is not asked for");
      const unchecked = await sessionOf();

      await configure({ client_auth: "request", client_ca: member.caFile });
      t.equal(await forwarded(), undefined, "request: without one");
      t.equal(await forwarded(showing(member)), derOf(member), "request: with one");
      await refused(t, { ...only(version), ...showing(stranger) }, "request: an untrusted one");
      const anonymous = await sessionOf();

      const required = { client_auth: "require", client_ca: member.caFile };
      const straddling = await slowHandshake(daemon, only(version), () => configure(required));
      await refused(t, only(version), "require: without one");
      await refused(t, { ...only(version), ...showing(stranger) }, "require: an untrusted one");
      for (const session of [unchecked, anonymous, straddling]) {
        await refused(t, { ...only(version), session }, "require: a session from before the rule");
      }

      const session = await sessionOf(showing(member));
      await configure(required);
      const resumed = await ask({ ...only(version), session });
      t.ok(resumed.socket.isSessionReused(), "a session outlives a reload that keeps the rule");
      t.equal(resumed.received[HEADER], derOf(member), "and keeps its certificate");

      await configure({ ...required, client_ca: stranger.caFile });
      await refused(t, { ...only(version), session }, "but not a change of authority");
    });
  }

  t.test("a session is not resumed once its client's certificate has expired", async (t) => {
    // The handshake goes by the system's clock, so it passes, as a resumed one would.
    const nextYear = "const{now}=Date;Date.now=()=>now()+365*864e5";
    const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(nextYear)}` };
    const settings = {
      tls: { port: 0, ...filesOf(SERVED.fallback), client_auth: "request", client_ca: member.caFile },
    };
    const later = await startDaemon(t, { transport, certificate: SERVED.fallback, args, env, settings });
    await t.rejects(visit(later.connectTls(showing(member))), { code: /ECONNRESET|EPIPE|CUT_SHORT/ });
    t.equal((await visit(later.connectTls())).received.host, "app.test");
  });

  t.test("forwarded_client_cert", async (t) => {
    const own = derOf(member);
    // What the app gets when a client sends the field: with a certificate, without one, and over plain HTTP.
    const cases = [
      ["always_forward", [], ["sent", "sent", "sent"]],
      ["forward", [], ["sent", undefined, undefined]],
      ["sanitize_set", [], [own, undefined, undefined]],
      ["sanitize_set", ["127.0.0.1"], [own, undefined, undefined]],
      ["auto", [], [own, undefined, undefined]],
      ["auto", ["127.0.0.1"], ["sent", "sent", "sent"]],
    ];
    for (const [mode, trusted, wanted] of cases) {
      await configure(
        { client_auth: "request", client_ca: member.caFile },
        { forwarded_client_cert: mode, trusted_proxies: trusted },
      );
      const connections = [daemon.connectTls(showing(member)), daemon.connectTls(), daemon.connect()];
      const visits = await Promise.all(connections.map((connecting) => visit(connecting, { [HEADER]: "sent" })));
      t.strictSame(
        visits.map(({ received }) => received[HEADER]),
        wanted,
        `${mode}, trusting [${trusted}]`,
      );
    }
  });

  t.test("--bind ::1 serves IPv6 alone, and no --bind both families", { skip: NO_IPV6 }, async (t) => {
    const certificate = SERVED.fallback;
    const [six, both] = await Promise.all([
      startDaemon(t, { transport, certificate, args: [...args, "--bind", "::1"] }),
      startDaemon(t, { transport, certificate, args, allAddresses: true }),
    ]);
    for (const [router, host] of [
      [six, "::1"],
      [both, "::1"],
      [both, "127.0.0.1"],
    ]) {
      const tls = { ca: certificate.ca, servername: "localhost" };
      for (const options of [{ port: router.port }, { port: router.tlsPort, tls }]) {
        t.equal((await visit(connect({ host, ...options }))).received["x-forwarded-for"], host);
      }
    }
    t.has(six.listeners, { http: { address: "::1" }, https: { address: "::1" } });

    await reloadWith(six, { transport, tls: { port: 0, ...filesOf(certificate) }, proxy_protocol: ["::1/128"] });
    for (const [header, address] of [GOOD_HEADERS["2, IPv6"], GOOD_HEADERS["2, LOCAL"]]) {
      const wire = await six.connect({ host: "::1" });
      wire.write(header);
      t.equal((await visit(wire)).received["x-forwarded-for"], address ?? "::1", "a balancer on IPv6");
    }
  });
});
