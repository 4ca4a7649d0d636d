import { execFileSync, spawnSync } from "node:child_process";
import { createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { loadCertificate } from "#lib/certificates/certificate";
import { loadTls } from "#lib/certificates/load-tls";
import { describeCertificate } from "#lib/certificates/store";
import { describeSettings, loadSettings } from "#lib/config/load";
import { makeCertificate, openssl } from "../../testkit/certificates.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { refuses, save } from "./helpers.js";

const SECRET = "sésame, öffne";
const made = makeCertificate({ intermediates: 1 });
const wanted = { chain: made.cert, key: made.key };

function pkcs12(flags, passphrase = SECRET, file = save("")) {
  const files = ["-in", made.certFile, "-inkey", made.keyFile, "-out", file];
  openssl(["pkcs12", "-export", ...files, "-passout", `pass:${passphrase}`, ...flags.split(" ").filter(Boolean)]);
  return file;
}
const open = (file, passphrase) => loadCertificate({ cert: file, key: file, passphrase }).identity;

t.test("PKCS #12, under the schemes that tools use", async (t) => {
  const schemes = {
    "OpenSSL 3": "",
    "OpenSSL 1 and Java 8": "-legacy",
    "Windows, with a key usage": "-certpbe PBE-SHA1-3DES -keypbe PBE-SHA1-3DES -macalg sha1 -keyex -CSP provider",
    "rarer ones": "-legacy -certpbe PBE-SHA1-RC2-128 -keypbe PBE-SHA1-2DES -macalg sha512 -nomaciter",
    "no MAC": "-nomac -certpbe NONE -keypbe aes-128-cbc",
  };
  for (const [tool, flags] of Object.entries(schemes)) {
    const file = pkcs12(flags);
    t.same(open(file, SECRET), wanted, tool);
    refuses(t, () => open(file, "guess"), /^the passphrase is wrong for .*\nCheck tls\.passphrase/);
    refuses(t, () => open(file, null), /is encrypted, and no passphrase is set\nSet tls\.passphrase/);
  }
  t.same([open(pkcs12("", ""), null), open(pkcs12("-legacy", ""), SECRET)], [wanted, wanted], "with no passphrase");
  refuses(t, () => open(save(readFileSync(pkcs12("")).subarray(0, -9)), SECRET), /damaged or cut short/);
  refuses(t, () => open(pkcs12("-legacy -certpbe PBE-SHA1-RC4-40"), SECRET), /scheme that cannot be read/);
});

t.test("PKCS #12 from Java", { skip: spawnSync("which", ["keytool"]).status !== 0 && "no keytool" }, async (t) => {
  const file = join(temporaryDirectory(), "java.p12");
  const from = ["-srckeystore", pkcs12("", "changeit"), "-srcstorepass", "changeit"];
  const to = ["-destkeystore", file, "-deststoretype", "pkcs12", "-deststorepass", "another"];
  execFileSync("keytool", ["-J-XX:TieredStopAtLevel=1", "-importkeystore", ...from, ...to], { stdio: "pipe" });
  t.same(open(file, "another"), wanted);
});

t.test("PEM keys with a passphrase", async (t) => {
  const locked = (type) =>
    createPrivateKey(made.key).export({ type, format: "pem", cipher: "aes-256-cbc", passphrase: SECRET });
  const old = openssl(["pkcs8", "-topk8", "-v1", "PBE-SHA1-3DES", "-passout", `pass:${SECRET}`], made.key);
  for (const key of [locked("pkcs8"), locked("sec1"), old]) {
    const file = save(made.cert + key);
    t.same(open(file, SECRET), wanted);
    refuses(t, () => open(file, "guess"), /^the passphrase is wrong for the key in/);
    refuses(t, () => open(file, null), /no passphrase is set/);
  }
});

t.test("the passphrase serves every setting, an entry may have its own, and none is shown", async (t) => {
  const directory = temporaryDirectory();
  pkcs12("", SECRET, join(directory, "site.pfx"));
  const certificates = [{ cert: pkcs12("", "of-the-entry"), passphrase: "of-the-entry" }];
  for (const tls of [{ cert: pkcs12("") }, { directory }, { certificates }]) {
    const { settings } = loadSettings({ config: save(JSON.stringify({ tls: { ...tls, passphrase: SECRET } })) }, {});
    t.has((await loadTls(settings, [])).served.certificates, [{ identity: wanted }]);
    t.notMatch(JSON.stringify(describeSettings(settings)), /sésame|of-the-entry/);
  }
});

t.test("a key with no public half, or a compressed one, still finds its certificate", async (t) => {
  for (const flags of [["-no_public"], ["-conv_form", "compressed"], ["-param_enc", "explicit"]]) {
    t.equal(open(save(made.cert + openssl(["ec", ...flags], made.key)), null).chain, made.cert, flags.join(" "));
  }
});

t.test("a certificate is described as OpenSSL reads it", async (t) => {
  const { cert } = makeCertificate({ days: 20_000, names: ["A.test", "*.b.test"] });
  const { validFrom, validTo } = new X509Certificate(cert);
  const dates = { notBefore: Date.parse(validFrom), notAfter: Date.parse(validTo) };
  t.strictSame(describeCertificate({ chain: cert }), { names: ["a.test", "*.b.test"], ...dates, issuer: "CN=root" });
});
