import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { temporaryDirectory } from "./files.js";

const KEY_OPTIONS = {
  rsa: ["-newkey", "rsa:2048"],
  ecdsa: ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
  "ecdsa-p384": ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
};
const AUTHORITY = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"];

/** Returns what it prints. */
export const openssl = (args, input) => execFileSync("openssl", args, { input, stdio: "pipe", encoding: "utf8" });

function issue(directory, name, { type, days, extensions, issuer }) {
  const certFile = join(directory, `${name}.crt`);
  const keyFile = join(directory, `${name}.key`);
  openssl([
    ...["req", "-x509", "-config", "/dev/null", "-nodes", "-subj", `/CN=${name}`, "-days", String(days)],
    ...[...KEY_OPTIONS[type], "-keyout", keyFile, "-out", certFile],
    ...extensions.flatMap((extension) => ["-addext", extension]),
    ...(issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : []),
  ]);
  return { certFile, keyFile };
}

/**
 * Makes a server certificate under a new root, and returns `{ certFile, keyFile, caFile, cert, key, ca }`.
 * With `intermediates`, the certificate's file holds the chain, and only the root is in `ca`.
 * `traditionalKey` writes the key as PKCS #1 or SEC 1 in place of PKCS #8.
 */
export function makeCertificate({
  type = "ecdsa",
  names = ["localhost"],
  intermediates = 0,
  days = 90,
  traditionalKey = false,
} = {}) {
  const directory = temporaryDirectory();
  const authority = { type: "ecdsa", days, extensions: AUTHORITY };
  const root = issue(directory, "root", authority);
  const chain = [];
  for (let depth = 1; depth <= intermediates; depth++) {
    chain.unshift(issue(directory, `intermediate-${depth}`, { ...authority, issuer: chain[0] ?? root }));
  }
  const alternatives = [...names.map((name) => `DNS:${name}`), "IP:127.0.0.1"];
  const extensions = [`subjectAltName=${alternatives.join(",")}`, "basicConstraints=CA:FALSE"];
  const leaf = issue(directory, "leaf", { type, days, extensions, issuer: chain[0] ?? root });

  const read = (file) => readFileSync(file, "utf8");
  const cert = [leaf, ...chain].map(({ certFile }) => read(certFile)).join("");
  writeFileSync(leaf.certFile, cert);
  const keyFile = traditionalKey ? join(directory, "traditional.key") : leaf.keyFile;
  if (traditionalKey) openssl(["pkey", "-in", leaf.keyFile, "-traditional", "-out", keyFile]);
  return { certFile: leaf.certFile, keyFile, caFile: root.certFile, cert, key: read(keyFile), ca: read(root.certFile) };
}
