// Thousands of certificates in a few seconds. `openssl` would take minutes.
import { createECDH, generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const DAY = 86_400_000;
const hex = (text) => Buffer.from(text, "hex");
const ECDSA_SHA256 = hex("300a06082a8648ce3d040302");
const P256 = hex("301306072a8648ce3d020106082a8648ce3d030107");
/** Brings a leaf to about 900 bytes, as a public authority's policies and timestamps do. */
const FILLER_BYTES = 560;

function der(tag, ...parts) {
  const content = Buffer.concat(parts);
  const { length } = content;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 255];
  return Buffer.concat([Buffer.from([tag, ...size]), content]);
}
const sequence = (...parts) => der(0x30, ...parts);
const pem = (label, bytes) =>
  `-----BEGIN ${label}-----\n${bytes.toString("base64").replace(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;
const nameOf = (text) => sequence(der(0x31, sequence(hex("0603550403"), der(0x0c, Buffer.from(text)))));
const timeOf = (time) => der(0x17, Buffer.from(new Date(time).toISOString().replace(/^\d\d|[-T:]|\.\d+/g, "")));
const extension = (id, value) => sequence(der(0x06, hex(id)), der(0x04, value));

/** Issues P-256 certificates that each have their own key, and chain to `ca` through one intermediate. */
export function quickAuthority() {
  function certify(subject, keyInfo, extensions, issuer, from = Date.now() - DAY, to = Date.now() + 90 * DAY) {
    const signed = sequence(
      ...[hex("a003020102"), der(0x02, hex("01"), randomBytes(15)), ECDSA_SHA256, nameOf(issuer.name)],
      ...[sequence(timeOf(from), timeOf(to)), nameOf(subject), keyInfo, der(0xa3, sequence(...extensions))],
    );
    return pem("CERTIFICATE", sequence(signed, ECDSA_SHA256, der(0x03, hex("00"), sign("sha256", signed, issuer.key))));
  }
  function authority(name, issuer) {
    const { publicKey, privateKey: key } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const keyInfo = publicKey.export({ type: "spki", format: "der" });
    return {
      name,
      key,
      cert: certify(name, keyInfo, [extension("551d13", hex("30030101ff"))], issuer ?? { name, key }),
    };
  }
  const root = authority("root");
  const intermediate = authority("intermediate", root);

  function issue(name, { notBefore, notAfter } = {}) {
    const pair = createECDH("prime256v1");
    const point = der(0x03, hex("00"), pair.generateKeys());
    const secret = der(0x04, hex(pair.getPrivateKey("hex").padStart(64, "0")));
    const key = sequence(hex("020100"), P256, der(0x04, sequence(hex("020101"), secret, der(0xa1, point))));
    const extensions = [
      extension("551d11", sequence(der(0x82, Buffer.from(name)))),
      extension("8837", der(0x04, randomBytes(FILLER_BYTES))),
    ];
    const leaf = certify(name, sequence(P256, point), extensions, intermediate, notBefore, notAfter);
    return { leaf, cert: leaf + intermediate.cert, key: pem("PRIVATE KEY", key) };
  }
  return { ca: root.cert, issue };
}

/** Writes `site-N.test` for each N below `count`, as NAME.crt and NAME.key, or in a folder each. Returns the authority. */
export function writeCertificates(directory, count, { inFolders = false } = {}) {
  const authority = quickAuthority();
  for (let index = 0; index < count; index++) {
    const name = `site-${index}.test`;
    const { cert, key } = authority.issue(name);
    if (inFolders) mkdirSync(join(directory, name));
    const stem = join(directory, name, inFolders ? "tls" : "");
    writeFileSync(`${stem}.crt`, cert);
    writeFileSync(`${stem}.key`, key);
  }
  return authority;
}
