// Both transports must serve the same peers, refuse the same peers, and say the same of why.
import { randomBytes, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import { join } from "node:path";
import tls from "node:tls";
import t from "tap";
import { CIPHERS } from "#lib/config/tls-settings";
import { listen, makeCertificate, openssl, temporaryDirectory } from "../../testkit/index.js";
import { eachTransport } from "../../testkit/transports.js";
import { openRig, Recorder } from "./rig.js";

const VERSIONS = ["TLSv1.2", "TLSv1.3"];
const CA = "basicConstraints=critical,CA:TRUE";
const NAMED = "subjectAltName=DNS:app.test";
const curve = (name) => ["ec", "-pkeyopt", `ec_paramgen_curve:${name}`];
const directory = temporaryDirectory();

/** With no extensions it is X.509 version 1, where this OpenSSL still makes that. With no issuer it is self-signed. */
function issue(name, issuer, extensions = [], { key = curve("P-256"), flags = [] } = {}) {
  const [certFile, keyFile, extensionFile] = [1, 2, 3].map(() => join(directory, randomBytes(6).toString("hex")));
  const subject = ["-utf8", "-subj", `/CN=${name}`];
  const request = openssl([
    ..."req -new -config /dev/null -nodes -keyout".split(" "),
    keyFile,
    ...subject,
    "-newkey",
    ...key,
  ]);
  writeFileSync(extensionFile, extensions.join("\n"));
  const signer = issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : ["-signkey", keyFile];
  const more = extensions.length > 0 ? ["-extfile", extensionFile, ...flags] : flags;
  const cert = openssl(["x509", "-req", ...signer, ...more], request);
  writeFileSync(certFile, cert);
  return { certFile, keyFile, cert: cert + (issuer?.cert ?? ""), key: readFileSync(keyFile, "utf8") };
}

/** The same certificate with another subject, and the old signature. */
function altered({ cert, key }, from, to) {
  const der = new X509Certificate(cert).raw;
  der.write(to, der.lastIndexOf(from));
  return { cert: new X509Certificate(der).toString(), key };
}

const EXPIRED = { flags: ["-days", "-1"] };
const root = issue("root", null, [CA, "keyUsage=keyCertSign"]);
const middle = issue("middle", root, [CA]);
const confined = issue("confined", root, [CA, "nameConstraints=critical,permitted;DNS:other.test"]);
const ordinary = issue("ordinary", root, [NAMED]);
const oldLeaf = issue("old", root);
const own = issue("own", null, [CA, NAMED]);
const ownOld = issue("own-old", null);
const ownSha1 = issue("own-sha1", null, [CA, NAMED], { flags: ["-sha1"] });
const ownExpired = issue("own-expired", null, [CA, NAMED], EXPIRED);
const ownForMail = issue("own-mail", null, [CA, NAMED, "extendedKeyUsage=emailProtection"]);
const ca = [root, own, ownOld, ownSha1, ownExpired, ownForMail].map(({ cert }) => cert).join("");

const ACCEPTED = {
  "with no key usage of either kind": ordinary,
  "self-signed, an authority, and trusted itself": own,
  "the same, signed with SHA-1": ownSha1,
  "an authority under a trusted one": issue("sub", middle, [CA, NAMED]),
  "with critical policies": issue("policy", root, [NAMED, "certificatePolicies=critical,1.2.3.4"]),
  RSA: issue("rsa", root, [CA, NAMED], { key: ["rsa:2048"] }),
  Ed25519: issue("ed", root, [CA, NAMED], { key: ["ed25519"] }),
  "P-521": issue("p521", root, [NAMED], { key: curve("P-521") }),
};
/** A backend needs alternative names, which version 1 cannot have. */
const ACCEPTED_OF_CLIENTS = {
  "version 1": oldLeaf,
  "version 1, under an intermediate": issue("old", middle),
  "version 1, self-signed and trusted itself": ownOld,
};
const REFUSED = {
  "self-signed, with a trusted one's name": [issue("own", null, [CA, NAMED]), /self-signed|bad signature/],
  "from a stranger": [
    issue("app", issue("Stranger CA", null, [CA]), [NAMED]),
    /not trusted, nor its issuer 'CN=Stranger CA'/,
  ],
  "version 1, altered": [altered(oldLeaf, "old", "new"), /'CN=new' has a bad signature/],
  "an authority, altered": [altered(issue("sub", root, [CA, NAMED]), "sub", "bus"), /'CN=bus' has a bad signature/],
  "version 1, expired": [issue("old", root, [], EXPIRED), /'CN=old' expired on 20/],
  "trusted itself, expired": [ownExpired, /'CN=own-expired' expired on 20/],
  "trusted itself, for mail": [ownForMail, /another purpose/],
  "an authority, for mail": [issue("mail", root, [CA, NAMED, "extendedKeyUsage=emailProtection"]), /another purpose/],
  "an authority that signs only certificates": [
    issue("ca", root, [CA, NAMED, "keyUsage=keyCertSign"]),
    /another purpose|handshake_failure/,
  ],
  "an authority outside its issuer's names": [issue("out", confined, [CA, NAMED]), /cannot be accepted/],
  "an authority with an unknown critical extension": [
    issue("odd", root, [CA, NAMED, "1.2.3=critical,ASN1:NULL"]),
    /cannot be accepted/,
  ],
  "version 1, issued by one that is no authority": [
    issue("forged", ordinary),
    /cannot be accepted|another purpose|not trusted/,
  ],
  "issued by version 1": [issue("forged", oldLeaf, [CA, NAMED]), /cannot be accepted|another purpose|not trusted/],
};

const hostile = issue(`<b>"Zoë'\u202e\x1b[2J%s${"é".repeat(40)}`, null, [NAMED]);
const [fallback, named] = [makeCertificate(), makeCertificate({ names: ["a_b.test"] })];
const derOf = ({ cert }) => new X509Certificate(cert).raw;

eachTransport(t, async (t, name) => {
  const rig = await openRig(name, { client: 60_000, backend: 60_000 });
  const { transport } = rig;
  t.teardown(() => rig.listener.close());
  rig.secures = true;
  transport.setBackendTls({ ca, identity: null });

  function serve(clientAuth) {
    transport.changeCertificates([
      { names: [""], identity: { chain: fallback.cert, key: fallback.key } },
      { names: ["a_b.test"], identity: { chain: named.cert, key: named.key } },
    ]);
    transport.setServerTls({ ciphers: CIPHERS.map(({ name }) => name), clientAuth }, ["http/1.1"]);
  }

  /** Resolves to `{ refusal }`, or to the certificate that each side saw and the session. */
  async function visit(options) {
    const socket = tls.connect({ host: "127.0.0.1", port: rig.port, rejectUnauthorized: false, ...options });
    let session;
    socket.on("error", () => {}).on("session", (ticket) => (session = ticket));
    socket.write("!");
    const { link, heard } = await rig.nextArrival();
    await heard.stirred();
    if (!heard.text) return (socket.destroy(), { refusal: heard.failure?.message ?? heard.events[0] });
    link.writeText("!");
    await once(socket, "data");
    const outcome = {
      shown: link.peerCertificate(),
      served: socket.getPeerCertificate().raw,
      session,
      isResumed: socket.isSessionReused(),
    };
    link.close();
    socket.destroy();
    return outcome;
  }

  async function dial(t, server, name = "app.test") {
    const { port } = await listen(t, server, {});
    const heard = new Recorder();
    const link = transport.connect("127.0.0.1", port, heard, { name, offersHttp2: false });
    const event = await heard.saw("");
    link.close();
    return heard.failure?.message ?? event;
  }
  const backend = ({ cert, key }, options) =>
    tls.createServer({ cert, key, ...options }, (socket) => socket.on("error", () => {}));

  for (const maxVersion of VERSIONS) {
    t.test(`clients' certificates in ${maxVersion}`, async (t) => {
      for (const required of [false, true]) {
        serve({ ca, required });
        for (const [what, { cert, key }] of Object.entries({ ...ACCEPTED, ...ACCEPTED_OF_CLIENTS })) {
          const { shown, refusal } = await visit({ cert, key, maxVersion });
          t.same(refusal ?? shown, derOf({ cert }), what);
        }
        for (const [what, [{ cert, key }, words]] of Object.entries({
          ...REFUSED,
          "the root itself": [root, /another purpose/],
        })) {
          const { refusal } = await visit({ cert, key, maxVersion });
          // Where one is required, Node drops a bad certificate before it can be named.
          t.match(refusal, required && name === "portable" ? /^the certificate/ : words, what);
        }
      }
      t.same(await visit({ maxVersion }), { refusal: "the client showed no certificate" });
    });

    t.test(`backends' certificates in ${maxVersion}`, async (t) => {
      for (const [what, one] of Object.entries(ACCEPTED))
        t.equal(await dial(t, backend(one, { maxVersion })), "connect", what);
      for (const [what, [one, words]] of Object.entries(REFUSED))
        t.match(await dial(t, backend(one, { maxVersion })), words, what);
    });

    t.test(`whatever a client names, it is served and can resume, in ${maxVersion}`, async (t) => {
      serve({ ca, required: true });
      const odd = ["a_b.test:443", "[::1]", "a..test", "-a.test", "*.test", "app.123", "zoë.test", "a b"];
      const cases = [...["a_b.test", "A_B.test."].map((it) => [it, named]), ...odd.map((it) => [it, fallback])];
      // The second has no share that the router takes, and so must send its hello again.
      for (const ecdhCurve of ["auto", "X448:P-256"]) {
        for (const [servername, wanted] of cases) {
          const options = { cert: ordinary.cert, key: ordinary.key, servername, maxVersion, ecdhCurve };
          const { served, refusal, session } = await visit(options);
          t.same(
            [refusal ?? served, (await visit({ ...options, session })).isResumed],
            [derOf(wanted), true],
            servername,
          );
        }
      }
    });
  }

  t.test("hellos", async (t) => {
    serve(null);
    for (const ecdhCurve of ["X25519", "P-256", "P-384", "P-521"]) t.ok((await visit({ ecdhCurve })).served, ecdhCurve);
    const old = { minVersion: "TLSv1", maxVersion: "TLSv1.1", ciphers: "ALL@SECLEVEL=0" };
    t.same(await visit(old), { refusal: "there is no version of TLS in common" });
    t.match((await visit({ maxVersion: "TLSv1.2", ciphers: "AES128-SHA" })).refusal, /^there is no cipher/);
    t.same(await visit({ ALPNProtocols: ["imap"] }), { refusal: "there is no protocol in common (ALPN)" });
  });

  t.test("what else is said of a backend", async (t) => {
    t.equal(await dial(t, backend(ordinary), "b.test"), "the certificate is for 'DNS:app.test', not for 'b.test'");
    t.equal(
      await dial(t, backend(oldLeaf)),
      "the certificate of 'CN=old' has no alternative names, and needs 'app.test' among them",
    );
    t.match(await dial(t, http.createServer()), /^the port speaks plain HTTP/);
    const demanding = backend(ordinary, { requestCert: true, maxVersion: "TLSv1.2" });
    t.equal(await dial(t, demanding), "the peer refused the handshake (alert handshake_failure)");
    t.match(
      await dial(t, backend(hostile)),
      /^the certificate of 'CN=[\w%[]{80,90}\.\.\.' is self-signed, and not trusted$/,
    );
  });
});
