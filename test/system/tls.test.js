import { X509Certificate } from "node:crypto";
import t from "tap";
import {
  connect,
  eachTransport,
  eventually,
  formatHead,
  makeCertificate,
  noise,
  startApp,
  startDaemon,
} from "../../testkit/index.js";
import { filesOf, reloadWith } from "../../testkit/reloading.js";

const VERSIONS = ["TLSv1.2", "TLSv1.3"];
const KINDS = {
  "ECDSA P-256 with an intermediate": { names: ["localhost"], intermediates: 1 },
  "RSA with two intermediates": { names: ["chain.test"], type: "rsa", intermediates: 2 },
  "RSA with a PKCS #1 key": { names: ["pkcs1.test"], type: "rsa", traditionalKey: true },
  "ECDSA P-384 with a SEC 1 key": { names: ["sec1.test"], type: "ecdsa-p384", traditionalKey: true },
};
const CERTIFICATES = Object.entries(KINDS).map(([kind, options]) => ({
  kind,
  servername: options.names[0],
  ...makeCertificate(options),
}));
const GET = formatHead("GET / HTTP/1.1", { Host: "app.test" });

const only = (version) => ({ minVersion: version, maxVersion: version });

async function startRouter(t, transport) {
  const [first, ...certificates] = CERTIFICATES.map(({ certFile, keyFile }) => ({ cert: certFile, key: keyFile }));
  const settings = { tls: { port: 0, ...first, certificates } };
  const daemon = await startDaemon(t, { transport, certificate: CERTIFICATES[0], settings });
  await daemon.addRoute("app.test", await startApp(t));
  return daemon;
}

/** Returns the connection, still open, once it has served a request. */
async function assertServes(t, daemon, options, message = "serves") {
  const wire = await daemon.connectTls(options);
  wire.write(GET);
  t.equal((await wire.readMessage()).body, "app", message);
  return wire;
}

eachTransport(t, async (t, transport) => {
  const daemon = await startRouter(t, transport);

  for (const { kind, servername, ca, cert } of CERTIFICATES) {
    t.test(kind, async (t) => {
      for (const version of VERSIONS) {
        const { socket } = await assertServes(
          t,
          daemon,
          { servername, ca, ...only(version) },
          `${version}, trusting only the root`,
        );
        t.equal(socket.getProtocol(), version);
        t.equal(socket.getPeerCertificate().fingerprint256, new X509Certificate(cert).fingerprint256);
      }
    });
  }

  t.test("clients of all sorts", async (t) => {
    await assertServes(t, daemon, { servername: "" }, "without SNI");
    await assertServes(t, daemon, { servername: "other.test", checkServerIdentity() {} }, "routed by Host, not SNI");
    await assertServes(t, daemon, { ecdhCurve: "X448:P-256" }, "after a retry for another key share");
    for (const ciphers of ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]) {
      await assertServes(t, daemon, { ciphers, ...only("TLSv1.3") }, ciphers);
    }
    const { socket } = await assertServes(t, daemon, { ALPNProtocols: ["unknown/1", "http/1.1"] });
    t.equal(socket.alpnProtocol, "http/1.1");
    await assertServes(t, daemon, { ALPNProtocols: ["http/1.0"] }, "with HTTP/1.0 alone on offer");

    const old = { ...only("TLSv1.1"), ciphers: "DEFAULT@SECLEVEL=0" };
    await t.rejects(daemon.connectTls(old), { code: /ALERT/ }, "TLS 1.1 is refused with an alert");
    await t.rejects(daemon.connectTls({ ca: [] }), "a client that distrusts the certificate leaves");

    const tiny = await daemon.connectTls();
    for (const byte of GET) await tiny.write(byte);
    t.equal((await tiny.readMessage()).body, "app", "a record for each byte");

    const renegotiating = await assertServes(t, daemon, only("TLSv1.2"));
    const outcome = new Promise((resolve) => renegotiating.socket.renegotiate({}, (error) => error || resolve("done")));
    t.not(await Promise.race([outcome, renegotiating.ended()]), "done", "renegotiation is refused");

    const plain = await daemon.connect({ port: daemon.tlsPort });
    plain.write(GET);
    const answer = await plain.readMessage();
    t.has(answer, { status: 400 }, "plain HTTP gets a plain 400");
    t.match(answer.body, /TLS|HTTPS/, "that says what is wrong");
    t.equal(await plain.readToEnd(), "");

    for (const garbage of [
      `\x00${noise(3000)}`,
      `\x16\x03\x01\x00\x40${noise(64)}`,
      "\x16\x03\x01\xff\xff".padEnd(70_000),
    ]) {
      const wire = await daemon.connect({ port: daemon.tlsPort });
      wire.write(garbage);
      t.ok(await wire.ended(), "garbage ends its connection");
    }

    await t.rejects(
      connect({ port: daemon.port, tls: {} }),
      { code: /SSL|ECONNRESET|EPROTO/ },
      "TLS on the plain port fails at once",
    );
    await assertServes(t, daemon, {}, "and none of it harmed the router");
    t.same(
      daemon.logs.filter(({ level }) => level >= 50),
      [],
    );
  });

  t.test("a session resumes on a worker that did not issue it", async (t) => {
    const sessions = {};
    for (const version of VERSIONS) {
      const wire = await assertServes(t, daemon, only(version));
      t.notOk(wire.socket.isSessionReused());
      sessions[version] = await eventually(() => wire.session, "a session ticket");
    }

    // Its replacement is certain to be another process, which a second worker's share of connections is not.
    const [{ pid }] = (await daemon.status()).workers;
    process.kill(pid, "SIGKILL");
    await eventually(async () => (await daemon.status()).workers.some((worker) => worker.pid !== pid), "a new worker");

    for (const version of VERSIONS) {
      const wire = await assertServes(t, daemon, { ...only(version), session: sessions[version] });
      t.ok(wire.socket.isSessionReused(), version);
    }

    async function assertFullHandshakes(router, message) {
      for (const version of VERSIONS) {
        const wire = await assertServes(t, router, { ...only(version), session: sessions[version] });
        t.notOk(wire.socket.isSessionReused(), message);
      }
    }
    // The master makes the keys, whatever the transport.
    if (transport === "portable")
      await assertFullHandshakes(await startRouter(t, transport), "but not on another router");

    const tls = { port: 0, ...filesOf(CERTIFICATES[0]), ticket_rotation: "100ms" };
    await reloadWith(daemon, { transport, tls, log_level: "debug" });
    for (const version of VERSIONS) {
      const wire = await assertServes(t, daemon, only(version));
      sessions[version] = await eventually(() => wire.session, "a session ticket");
    }
    const since = Date.now();
    const rotations = () => daemon.logs.filter(({ msg, time }) => msg === "rotated the ticket keys" && time > since);
    await eventually(() => rotations().length >= 2, "two rotations");
    await daemon.status();
    await assertFullHandshakes(daemon, "nor once its key has been rotated out");
  });
});
