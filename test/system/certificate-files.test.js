import { X509Certificate } from "node:crypto";
import {
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import t from "tap";
import { readServedFiles } from "#lib/certificates/served-files";
import { eachTransport, eventually, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { quickAuthority, writeCertificates } from "../../testkit/many-certificates.js";
import { isAlive } from "../../testkit/processes.js";

/** More than the keeper holds by itself, and than one poll looks at. */
const MANY = 120;
const { issue } = quickAuthority();

function swapLink(path, target) {
  symlinkSync(target, `${path}.new`);
  renameSync(`${path}.new`, path);
}

function writePair(stem, { cert, key }) {
  writeFileSync(`${stem}.crt`, cert);
  writeFileSync(`${stem}.key`, key);
}

/** Writes a Secret as the kubelet does. */
function writeSecret(folder, version, pair) {
  mkdirSync(join(folder, `..${version}`), { recursive: true });
  writePair(join(folder, `..${version}`, "tls"), pair);
  swapLink(join(folder, "..data"), `..${version}`);
  if (version === 1) for (const name of ["tls.crt", "tls.key"]) symlinkSync(`..data/${name}`, join(folder, name));
}

function clientOf(daemon) {
  const serves = async (servername, { cert }) => {
    const { socket } = await daemon.connectTls({ servername, ca: undefined, rejectUnauthorized: false });
    const { raw } = socket.getPeerCertificate();
    socket.destroy();
    return raw.equals(new X509Certificate(cert).raw);
  };
  const untilServed = (name, pair) => eventually(() => serves(name, pair), `the certificate for ${name}`);
  return { serves, untilServed };
}

eachTransport(t, async (t, transport) => {
  const [directory, secret, archive] = [temporaryDirectory(), temporaryDirectory(), temporaryDirectory()];
  const [listed, live] = [join(archive, "listed"), join(directory, "certbot")];
  const next = () => Object.fromEntries(["main", "listed", "certbot", "added"].map((it) => [it, issue(`${it}.test`)]));
  const [first, second] = [next(), next()];
  function renewAsCertbot(version, { leaf, cert, key }, names = ["cert", "privkey", "fullchain"]) {
    for (const name of names) {
      writeFileSync(join(archive, `${name}${version}.pem`), { cert: leaf, privkey: key, fullchain: cert }[name]);
      swapLink(join(live, `${name}.pem`), join(archive, `${name}${version}.pem`));
    }
  }
  writeCertificates(directory, MANY);
  writeSecret(secret, 1, first.main);
  writePair(listed, first.listed);
  mkdirSync(live);
  renewAsCertbot(1, first.certbot);
  const tls = { port: 0, cert: join(secret, "tls.crt"), key: join(secret, "tls.key"), directory };
  tls.certificates = [{ cert: `${listed}.crt`, key: `${listed}.key` }];
  const daemon = await startDaemon(t, { transport, certificate: {}, settings: { tls } });
  const { serves, untilServed } = clientOf(daemon);
  const warned = (pattern) => daemon.waitForLog(({ msg }) => pattern.test(msg));
  const snapshots = () => readdirSync(daemon.stateDir).filter((name) => name.endsWith(".sealed"));

  t.test("a swapped link and a new file are served, and a pair that is half replaced is not", async (t) => {
    writeSecret(secret, 2, second.main);
    writePair(join(directory, "added"), second.added);
    writeFileSync(`${listed}.key`, second.listed.key);
    renewAsCertbot(2, second.certbot, ["cert", "privkey"]);
    await Promise.all([untilServed("main.test", second.main), untilServed("added.test", second.added)]);
    await Promise.all([warned(/listed\.key does not match/), warned(/last good certificate of .*fullchain\.pem/)]);
    t.ok(await serves("", second.main), "the default follows its file");
    t.same([await serves("listed.test", first.listed), await serves("certbot.test", first.certbot)], [true, true]);
  });

  t.test("the other half completes it, a half-written file changes nothing, and a removed one goes", async (t) => {
    writeFileSync(`${listed}.crt`, second.listed.cert);
    renewAsCertbot(2, second.certbot, ["fullchain"]);
    writeFileSync(join(secret, "tls.crt"), first.main.cert.slice(0, 500));
    for (const name of ["added.crt", "added.key"]) rmSync(join(directory, name));
    await Promise.all([untilServed("listed.test", second.listed), untilServed("certbot.test", second.certbot)]);
    await Promise.all([untilServed("added.test", second.main), warned(/tls\.crt is cut short/)]);
    t.ok(await serves("main.test", second.main));
    t.notOk(daemon.logs.some(({ msg }) => msg === "reloaded"));
  });

  // The rest is the master's alone.
  if (transport !== "portable") return;

  t.test("a replacement master serves the same, though files are broken or gone", async (t) => {
    const site = { cert: readFileSync(join(directory, "site-7.test.crt")) };
    const [snapshot] = snapshots();
    t.equal(statSync(join(daemon.stateDir, snapshot)).mode & 0o777, 0o600);
    t.notMatch(readFileSync(join(daemon.stateDir, snapshot), "latin1"), /PRIVATE KEY/);
    const { master, workers } = await daemon.status();
    const from = daemon.logs.length;
    renameSync(directory, `${directory}.away`);
    rmSync(`${listed}.key`);
    process.kill(master.pid, "SIGKILL");
    await daemon.waitForLog(({ msg }) => /cannot read the certificates in/.test(msg), { from });
    await eventually(() => !isAlive(workers[0].pid), "the old worker to go");
    const wanted = { "": second.main, "listed.test": second.listed, "site-7.test": site, "added.test": second.main };
    for (const [name, pair] of Object.entries(wanted)) t.ok(await serves(name, pair), name);
    await eventually(() => snapshots().length === 1 && snapshots()[0] !== snapshot, "the old snapshot to go");
    renameSync(`${directory}.away`, directory);
  });
});

t.test("a few files are polled, and a renewal takes over once it is valid", async (t) => {
  const directory = temporaryDirectory();
  const old = issue("a.test", { notAfter: Date.now() + 30 * 86_400_000 });
  writePair(join(directory, "old"), old);
  const daemon = await startDaemon(t, { certificate: {}, settings: { tls: { port: 0, directory } } });
  const notBefore = Math.ceil(Date.now() / 1000) * 1000 + 2000;
  const renewed = issue("a.test", { notBefore });
  writePair(join(directory, "renewed"), renewed);
  await clientOf(daemon).untilServed("a.test", renewed);
  t.ok(Date.now() >= notBefore);
});

t.test("only the files that have changed are read again", async (t) => {
  const directory = temporaryDirectory();
  writeCertificates(directory, 3, { inFolders: true });
  const read = (running) =>
    readServedFiles({ tls: { directory, certificates: [] }, acme: {} }, { warnings: [], running });
  let running = await read();
  // A file that was written a moment ago is not trusted to be unchanged.
  await eventually(async () => running.scan.sawSameAs((running = await read(running)).scan), "the files to settle");
  writePair(join(directory, "site-1.test", "tls"), issue("site-1.test"));
  const { certificates } = await read(running);
  t.strictSame(
    certificates.map((one) => running.certificates.includes(one)),
    [true, false, true],
  );
});
