import { createPrivateKey, generateKeyPairSync, X509Certificate } from "node:crypto";
import t from "tap";
import { loadCertificate } from "#lib/certificates/certificate";
import { makeCertificate } from "../../testkit/certificates.js";
import { folder, refuses, save } from "./helpers.js";

const made = makeCertificate({ intermediates: 2 });
const load = (cert, key) => loadCertificate({ cert: save(cert), key: save(key) }).identity;

t.test("each kind of key, in either encoding, comes back as PKCS #8", async (t) => {
  for (const type of ["rsa", "ecdsa", "ecdsa-p384"]) {
    const { cert, key } = makeCertificate({ type, traditionalKey: true });
    t.match(load(cert, key), { chain: cert, key: /^-----BEGIN PRIVATE KEY-----\n/ }, type);
  }
});

t.test("a chain is served in order, however it was put together", async (t) => {
  const blocks = made.cert.match(/-----BEGIN[^]*?END CERTIFICATE-----\n/g);
  const wanted = { chain: made.cert, key: made.key };
  const both = save(made.key + made.cert);
  t.same(loadCertificate({ cert: both, key: both }).identity, wanted, "one file for both");
  t.same(load(blocks.toReversed().join(""), made.key), wanted, "backwards");
  t.same(load(blocks[0] + made.cert, made.key), wanted, "the leaf twice");
  t.same(load(blocks.map((block) => block.trim()).join(""), made.key), wanted, "no line between blocks");
  const windows = (text) => Buffer.from(`\ufeffBag Attributes\n${text}`.replaceAll("\n", "\r\n"), "utf16le");
  t.same(load(windows(made.cert), windows(made.key)), wanted, "exported on Windows");
});

t.test("what cannot be served is refused", async (t) => {
  const pem = { type: "pkcs8", format: "pem" };
  const locked = (type) => createPrivateKey(made.key).export({ ...pem, type, cipher: "aes-128-cbc", passphrase: "x" });
  const damage = (text) => text.replace(/\n.*\n/, "\n");
  const cases = [
    [made.cert, makeCertificate().key, /does not match the certificate/],
    [made.key, made.cert, /holds no PEM certificate\nIt holds a private key/],
    [new X509Certificate(made.cert).raw, made.key, /holds no PEM certificate\nIf it is DER/],
    [made.cert, made.cert, /holds no PEM private key/],
    [made.cert, locked("pkcs8"), /is encrypted/],
    [made.cert, locked("sec1"), /is encrypted/],
    [damage(made.cert), made.key, /certificate 1 in .* is damaged/],
    [made.cert.slice(0, -100), made.key, /is cut short/],
    [made.cert, damage(made.key), /the key in .* is damaged/],
    [made.cert, generateKeyPairSync("rsa", { modulusLength: 1024 }).privateKey.export(pem), /RSA of 2048 bits/],
  ];
  for (const [cert, key, pattern] of cases) refuses(t, () => load(cert, key), pattern);
  refuses(t, () => loadCertificate({ cert: `${folder}/absent`, key: made.keyFile }), /cannot read the certificate/);
});
