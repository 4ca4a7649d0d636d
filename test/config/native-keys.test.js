import { execFileSync } from "node:child_process";
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import t from "tap";
import { loadSettings } from "#lib/config/load";
import { loadTls } from "#lib/certificates/load-tls";
import { loadAddon } from "#lib/transport/addon";
import { openssl, runCommand, spawnDaemon, TRANSPORTS } from "../../testkit/index.js";
import { copyInstallation } from "../../testkit/operator.js";
import { save } from "./helpers.js";

const generate = (option) => openssl(["genpkey", "-algorithm", "RSA", "-pkeyopt", option]);

function inverse(value, modulus) {
  let [remainder, nextRemainder, factor, nextFactor] = [modulus, value % modulus, 0n, 1n];
  while (nextRemainder > 0n) {
    const quotient = remainder / nextRemainder;
    [remainder, nextRemainder] = [nextRemainder, remainder - quotient * nextRemainder];
    [factor, nextFactor] = [nextFactor, factor - quotient * nextFactor];
  }
  return (factor + modulus) % modulus;
}

/** From two Mersenne primes, since a search for primes of this size takes many seconds. */
function keyOf8676Bits() {
  const [p, q, e] = [2n ** 4423n - 1n, 2n ** 4253n - 1n, 65537n];
  const d = inverse(e, (p - 1n) * (q - 1n));
  const key = { kty: "RSA" };
  for (const [name, number] of Object.entries({
    n: p * q,
    e,
    d,
    p,
    q,
    dp: d % (p - 1n),
    dq: d % (q - 1n),
    qi: inverse(q, p),
  })) {
    const digits = number.toString(16);
    key[name] = Buffer.from(digits.length % 2 ? `0${digits}` : digits, "hex").toString("base64url");
  }
  return createPrivateKey({ key, format: "jwk" }).export({ type: "pkcs8", format: "pem" });
}

const KEYS = {
  "more than 8192 bits": keyOf8676Bits,
  "an exponent of over 33 bits": () => generate(`rsa_keygen_pubexp:${2 ** 33 + 1}`),
  "more than two primes": () => generate("rsa_keygen_primes:3"),
};

const load = (settings) => loadTls(loadSettings({ config: save(JSON.stringify(settings)) }, {}).settings, []);

function certify(text) {
  const key = save(text);
  return { key, cert: save(openssl(["req", "-x509", "-config", "/dev/null", "-subj", "/CN=a.test", "-key", key])) };
}

for (const [excess, makeKey] of Object.entries(KEYS)) {
  t.test(`an RSA key with ${excess} is left to the portable transport`, async (t) => {
    const { cert, key } = certify(makeKey());
    for (const section of ["tls", "backend_tls"]) {
      await t.rejects(load({ [section]: { cert, key }, transport: "native" }), {
        status: 2,
        message: new RegExp(`${excess}.*\n.*portable`),
      });
      await t.resolves(load({ [section]: { cert, key }, transport: "portable" }));
    }
    const identity = { chain: readFileSync(cert, "utf8"), key: readFileSync(key, "utf8") };
    await t.test("rustls does refuse it", { skip: TRANSPORTS[0].skip }, async (t) => {
      t.throws(() => loadAddon().setBackendTls(identity.chain, identity), /failed to parse private key/);
    });
  });
}

t.test("`transport: auto` refuses such a key only where there is an addon", async (t) => {
  const settings = { backend_tls: certify(KEYS["more than two primes"]()) };
  const check = ["config", "check", save(JSON.stringify(settings))];
  await t.test("with one", { skip: TRANSPORTS[0].skip }, async (t) => {
    const refusal = { code: 2, stderr: /more than two primes/ };
    t.match(await spawnDaemon(t, { settings }).exited(), refusal);
    t.match(await runCommand(check), refusal);
  });
  const { program } = copyInstallation();
  await t.resolves(spawnDaemon(t, { program, settings }).waitForLog({ msg: "ready", transport: "portable" }));
  t.match(execFileSync(process.execPath, [program, ...check], { stdio: "pipe", encoding: "utf8" }), "backend_tls");
});
