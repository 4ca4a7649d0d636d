import { X509Certificate } from "node:crypto";
import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { dateWarnings, validityOf } from "#lib/certificates/dates";
import { CertificateStore } from "#lib/certificates/store";
import { loadSettings } from "#lib/config/load";
import { loadTls } from "#lib/certificates/load-tls";
import { planReload } from "#lib/config/reloading";
import { proxySettings } from "#lib/config/router-settings";
import { CIPHERS } from "#lib/config/tls-settings";
import { makeCertificate, openssl } from "../../testkit/certificates.js";
import { temporaryDirectory } from "../../testkit/files.js";
import { filesOf } from "../../testkit/reloading.js";
import { refuses, save } from "./helpers.js";

const DAY = 86_400_000;
const [a, b, c, d] = ["a", "b", "c", "d"].map((name) => makeCertificate({ names: [`${name}.test`], intermediates: 1 }));

const read = (settings) => loadSettings({ config: save(JSON.stringify(settings)) }, {});
async function load(tls, more) {
  const { settings, warnings } = read({ tls, ...more });
  return { ...(await loadTls(settings, warnings)), warnings };
}
const namesServed = async (tls) => (await load(tls)).served.certificates.map(({ names }) => names.join());

const rejects = (t, loading, message) => t.rejects(loading, { status: 2, message });

/** Each value is a file's text, or `{ link }`. */
function directoryOf(files) {
  const directory = temporaryDirectory();
  for (const [name, content] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof content === "object") symlinkSync(content.link, path);
    else writeFileSync(path, content);
  }
  return { directory };
}

/** A certificate and its key in one text, as `openssl req -x509` makes them by default. */
function selfSigned(commonName, ...extensions) {
  const [cert, key] = [save(""), save("")];
  const flags = ["basicConstraints=CA:TRUE", ...extensions].flatMap((extension) => ["-addext", extension]);
  const command = "req -x509 -config /dev/null -nodes -days 90 -newkey ed25519".split(" ");
  openssl([...command, "-subj", `/CN=${commonName}`, "-out", cert, "-keyout", key, ...flags]);
  return readFileSync(cert, "utf8") + readFileSync(key, "utf8");
}

t.test("names come from the alternative names, or else the common name", async (t) => {
  const namesIn = async (...args) => (await namesServed({ cert: save(selfSigned(...args)) }))[0];
  t.equal(
    await namesIn("cn.test", "subjectAltName=DNS:A.Test,IP:127.0.0.1,DNS:*.a.test,DNS:a.test"),
    "a.test,*.a.test",
  );
  t.equal(await namesIn("CN.test"), "cn.test");
  t.equal(await namesIn("Not a host"), "");
});

t.test("the first certificate is `cert`, then the list's, then the directory's `default`", async (t) => {
  const directory = directoryOf({ "z.pem": a.cert + a.key, "default.pem": b.key + b.cert, "c.pem": c.cert + c.key });
  t.strictSame(await namesServed(directory), ["b.test", "c.test", "a.test"]);
  const all = { ...directory, ...filesOf(a), certificates: [filesOf(d)] };
  t.strictSame(await namesServed(all), ["a.test", "d.test", "b.test", "c.test"]);
});

t.test("a name that two hold goes to the one that lasts longer", async (t) => {
  const old = makeCertificate({ names: ["a.test", "old.test"], days: 30 });
  const store = new CertificateStore();
  for (const one of (await load({ certificates: [old, a].map(filesOf) })).served.certificates)
    store.put({ ...one, id: one.file });
  t.strictSame([store.find("old.test").id, store.find("a.test").id], [old.certFile, a.certFile]);
  store.remove(a.certFile);
  t.equal(store.find("A.test.").id, old.certFile, "and back to the other when that one goes");
});

t.test("other work goes on while certificates are read", async (t) => {
  for (const tls of [{ certificates: [a, b].map(filesOf) }, directoryOf({ "a.pem": a.cert + a.key })]) {
    t.equal(await Promise.race([new Promise((resolve) => setImmediate(resolve, "other")), load(tls)]), "other");
  }
});

t.test("the layouts that tools make", async (t) => {
  const [leaf, issuer] = b.cert.split(/(?<=END CERTIFICATE-----\n)/);
  const { served, warnings } = await load(
    directoryOf({
      README: "not a certificate",
      "a.crt": a.cert,
      "a.key": a.key,
      "authority.pem": selfSigned("Our Root"),
      "certbot/cert.pem": leaf,
      "certbot/chain.pem": issuer,
      "certbot/fullchain.pem": { link: b.certFile },
      "certbot/privkey.pem": { link: b.keyFile },
      "dhparam.pem": "-----BEGIN DH PARAMETERS-----\nAA==\n-----END DH PARAMETERS-----\n",
      "kubernetes/..2026_01_01/tls.crt": c.cert,
      "kubernetes/..2026_01_01/tls.key": c.key,
      "kubernetes/..data": { link: "..2026_01_01" },
      "kubernetes/ca.crt": c.ca,
      "kubernetes/tls.crt": { link: "..data/tls.crt" },
      "kubernetes/tls.key": { link: "..data/tls.key" },
      "mkcert-key.pem": d.key,
      "mkcert.pem": d.cert,
      "own.pem": selfSigned("own.test"),
    }),
  );
  t.strictSame(
    served.certificates.map(({ names }) => names.join()),
    ["a.test", "b.test", "c.test", "d.test", "own.test"],
  );
  t.equal(served.certificates[1].identity.chain, b.cert, "the whole chain, not the leaf alone");
  t.strictSame(warnings, []);
});

t.test("a directory that is not in order", async (t) => {
  const cases = [
    [{ "ca.crt": a.ca }, /there is no certificate in/],
    [{ "a.crt": a.cert }, /no key in .* matches the certificate in .*a\.crt/],
    [{ "a.crt": a.cert, "a.key": b.key }, /no key in .* matches/],
    [{ "a.crt": "", "a.key": a.key }, /a\.crt holds no PEM/],
    [{ "a.crt": a.cert.slice(0, -100), "a.key": a.key }, /a\.crt is cut short/],
    [{ "a.crt": { link: "gone" } }, /a\.crt: there is no such file/],
  ];
  for (const [files, pattern] of cases) await rejects(t, load(directoryOf(files)), pattern);
  await rejects(t, load({ directory: "absent" }), /there is no such directory/);
  await rejects(t, load({ directory: a.certFile }), /it is not a directory/);
  t.match((await load(directoryOf({ "a.pem": a.cert + a.key, "b.key": b.key }))).warnings, [
    /matches the key in .*b\.key/,
  ]);
});

t.test("a bad entry of a directory is skipped, and what it held stays in use", async (t) => {
  const good = { "a/tls.crt": a.cert, "a/tls.key": a.key, "b.pem": b.cert + b.key };
  const { directory } = directoryOf(good);
  const { settings } = read({ tls: { directory } });
  const names = ({ served }) => served.certificates.map(({ names }) => names.join());
  let running = await loadTls(settings, []);
  const before = running.served.certificates;
  for (const [name, text, complaint] of [
    ["a/tls.key", c.key, /no key in .* matches the certificate in .*tls\.crt/],
    ["a/tls.key", "", /tls\.key holds no PEM/],
    ["a/tls.crt", c.cert, /no key in .* matches/],
    ["a/tls.crt", a.cert.slice(0, -100), /tls\.crt is cut short/],
    ["a/tls.crt", a.ca, /matches the key in/],
  ]) {
    writeFileSync(join(directory, name), text);
    const [atStart, atReload] = [[], []];
    t.strictSame(names(await loadTls(settings, atStart)), ["b.test"], `${complaint}: the other site starts`);
    t.match(atStart[0], complaint);
    running = await loadTls(settings, atReload, undefined, running.served);
    t.strictSame(running.served.certificates, before);
    t.match(atReload.at(-1), /the last good certificate of .*tls\.crt stays in use/);
    writeFileSync(join(directory, name), good[name]);
  }
  writeFileSync(join(directory, "a/ca.crt"), "");
  const warnings = [];
  t.strictSame(names(await loadTls(settings, warnings)), ["a.test", "b.test"]);
  t.match(warnings, [/^skipped an entry of tls\.directory: .*ca\.crt holds no PEM/]);
  rmSync(join(directory, "b.pem"));
  t.strictSame(
    names(await loadTls(settings, [], undefined, running.served)),
    ["a.test"],
    "a file that is removed is not kept",
  );
});

t.test("dates are a warning, from 14 days before the end", async (t) => {
  const { served, validities, warnings } = await load(filesOf(a), { backend_tls: filesOf(b) });
  const end = Date.parse(new X509Certificate(a.cert).validTo);
  const at = (time) => dateWarnings(served.certificates.map(validityOf), time).join();
  t.strictSame([warnings, at(end - 14 * DAY - 1)], [[], ""]);
  t.match(at(end - 14 * DAY), `${a.certFile} expires within 14 days`);
  t.match(at(end - 1), "expires within a day");
  t.match(at(end + 1), "expired on");
  t.match(at(end - 365 * DAY), "not valid until");
  t.equal(validities[0].file, b.certFile, "the certificate for backends is watched too");
});

t.test("ciphers and the least version", async (t) => {
  const chosen = async (more) => {
    const { server, warnings } = await load({ ...filesOf(a), ...more });
    return [server.ciphers, warnings.join()];
  };
  const [modern, older] = ["1.3", "1.2"].map((it) =>
    CIPHERS.filter(({ version }) => version === it).map(({ name }) => name),
  );
  const [ecdsa, rsa] = ["ECDSA", "RSA"].map((family) => `ECDHE-${family}-AES256-GCM-SHA384`);
  t.strictSame(await chosen({}), [[...modern, ...older], ""]);
  t.strictSame(await chosen({ min_version: "TLSv1.3" }), [modern, ""]);
  t.strictSame(await chosen({ ciphers: `${rsa}:tls_ecdhe_ecdsa_with_aes_256_gcm_sha384:${rsa}` }), [
    [...modern, rsa, ecdsa],
    "",
  ]);
  t.strictSame(await chosen({ ciphers: [modern[1]] }), [[modern[1], ...older], ""]);
  t.match((await chosen({ ciphers: ["RC4-SHA", ecdsa, "!aNULL"] }))[1], /not supported.*"RC4-SHA", "!aNULL"/);
  t.match((await chosen({ ciphers: rsa }))[1], /no ECDHE-ECDSA suite.*leaf\.crt/);
  t.match((await chosen({ ciphers: rsa, min_version: 1.3 }))[1], /suites of TLS 1.2 are not used/);
  await rejects(t, chosen({ ciphers: "HIGH:RC4-SHA" }), /tls.ciphers: none of these ciphers is supported/);
  await rejects(t, chosen({ min_version: "1.1" }), /Give 1.2 or 1.3/);
});

t.test("authorities, and the certificate for backends", async (t) => {
  const clients = { ...filesOf(a), client_auth: "request", client_ca: b.caFile };
  t.has(await load(clients, { backend_tls: { ca: c.caFile, cert: save(d.key + d.cert) } }), {
    server: { clientAuth: { ca: b.ca, required: false } },
    backend: { ca: c.ca, identity: { chain: d.cert, key: d.key } },
  });
  t.match((await load({ ...clients, client_auth: null })).warnings, [/no client is asked/]);
  await rejects(t, load({ ...clients, client_ca: null }), /tls.client_auth: .*\nSet tls.client_ca/);
  await rejects(t, load({ ...clients, client_ca: b.keyFile }), /holds no PEM certificate/);
  await rejects(t, load(null, { backend_tls: { key: d.keyFile } }), /a key but no certificate/);
  await rejects(t, load({ certificates: [{ cert: "a", keys: "b" }] }), /Did you mean key\?/);
});

t.test("the redirect and HSTS, with TLS here or in a proxy in front", async (t) => {
  const proxy = (tls, bound) => proxySettings(read({ tls, trusted_proxies: "10.0.0.1" }).settings, bound);
  t.has(proxy({ cert: "a" }, 4000), { httpsRedirectPort: null, hsts: null });
  t.has(proxy({ cert: "a", redirect: true, hsts: 0 }, 4000), { httpsRedirectPort: 4000, hsts: "max-age=0" });
  t.has(proxy({ cert: "a", redirect: true, redirect_port: 443 }, 4000), { httpsRedirectPort: 443 });
  t.has(proxy({ redirect: true, hsts: "365d", hsts_subdomains: true, hsts_preload: true }), {
    httpsRedirectPort: 443,
    hsts: "max-age=31536000; includeSubDomains; preload",
  });
  refuses(t, () => read({ tls: { redirect: true } }), /redirected for ever/);
  refuses(t, () => read({ tls: { hsts: true } }), /is not a duration or off/);
  t.match(read({ tls: { hsts: "1d", hsts_preload: true } }).warnings, [/only over HTTPS/, /browsers preload only/]);
});

t.test("TLS is turned on or off only by a restart, and its redirect with it", async (t) => {
  const [off, on] = [{}, { tls: { cert: "a", redirect: true } }].map((settings) => read(settings).settings);
  t.strictSame(planReload(off, on), { settings: off, changed: [], needsRestart: ["tls"] });
  t.strictSame(planReload(on, off), { settings: on, changed: [], needsRestart: ["tls"] });
});
