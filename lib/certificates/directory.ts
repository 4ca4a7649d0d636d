import { createPublicKey, type KeyObject, X509Certificate } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { codeOf, messageOf, UsageError } from "../base/errors.js";
import { reportProgress } from "../base/progress.js";
import { certificatesIn, keyIn, type LoadedCertificate, namesOf, pair, readBlocks } from "./certificate.js";
import { refusePipe } from "../config/text-file.js";
import type { TlsIdentity } from "../config/tls-settings.js";

const PEM_FILE = /\.(?:pem|crt|cer|cert|key)$/i;
const DEFAULT_ENTRY = /^default(?:\/|\.\w+$)/;
/** A folder with no more than this holds one site, and is only a part of the step that reads the folders. */
const FEW = 10;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such directory\nCheck the path.",
  ENOTDIR: "it is not a directory\nGive a single file as tls.cert.",
  EACCES: "permission denied\nLet the user that runs router2g read it.",
};

interface Key {
  file: string;
  key: KeyObject;
}

interface Chain {
  file: string;
  certificates: X509Certificate[];
}

export interface DirectoryOptions {
  warnings: string[];
  /** What is served now, by the file that it came from. */
  inUse: ReadonlyMap<string, TlsIdentity>;
  /** Throws `UsageError` for a certificate that cannot be served after all. */
  check: (certificate: LoadedCertificate) => void;
}

/**
 * The certificates in a directory and in its own folders: the one called `default` first, and the rest in order of
 * their paths. Keys are matched to certificates by content, so no tool's way of naming files needs to be known.
 * Many sites share a directory, so a bad entry is only a warning, and what it held before stays in use.
 */
export async function loadDirectory(directory: string, options: DirectoryOptions): Promise<LoadedCertificate[]> {
  const entries = entriesOf(directory);
  const rank = ({ file }: LoadedCertificate): string =>
    `${DEFAULT_ENTRY.test(relative(directory, file)) ? 0 : 1}${file}`;
  const found = [await loadFolder(directory, entries, options)];
  const folders = entries.filter(isFolder);
  for (const [index, folder] of folders.entries()) {
    reportProgress("reading the certificates' folders", index, folders.length);
    const wereThere = (): string[] => [...options.inUse.keys()].filter((file) => dirname(file) === folder);
    const files = orSkip(options.warnings, () => entriesOf(folder));
    found.push(files ? await loadFolder(folder, files, options) : keep(wereThere(), options));
  }
  return found.flat().sort((a, b) => (rank(a) < rank(b) ? -1 : 1));
}

function orSkip<Result>(warnings: string[], read: () => Result): Result | null {
  try {
    return read();
  } catch (error) {
    warnings.push(`skipped an entry of tls.directory: ${messageOf(error).replaceAll("\n", ". ")}`);
    return null;
  }
}

function keep(files: string[], { inUse, warnings }: DirectoryOptions): LoadedCertificate[] {
  return files.flatMap((file) => {
    const identity = inUse.get(file);
    if (!identity) return [];
    warnings.push(`the last good certificate of ${file} stays in use; mend it before the next start`);
    return { file, identity, leaf: new X509Certificate(identity.chain) };
  });
}

function entriesOf(folder: string): string[] {
  try {
    // Kubernetes keeps a volume's real files in hidden folders, and links to them by their plain names.
    const names = readdirSync(folder).filter((name) => !name.startsWith(".") && name !== "lost+found");
    return names.sort().map((name) => join(folder, name));
  } catch (error) {
    const code = codeOf(error) ?? "";
    throw new UsageError(
      `cannot read the certificates in ${folder}: ${READ_FAILURES[code] ?? `${code}\nCheck the path.`}`,
    );
  }
}

function isFolder(path: string): boolean {
  try {
    return statSync(path).isDirectory();
  } catch {
    // A link that leads nowhere. If its name is a certificate's, reading it will say so.
    return false;
  }
}

async function loadFolder(folder: string, entries: string[], options: DirectoryOptions): Promise<LoadedCertificate[]> {
  const { warnings, check } = options;
  const files = entries.filter((path) => PEM_FILE.test(path) && !isFolder(path));
  const { chains, keys } = await readFiles(files, warnings);
  const unused = new Set(keys.values());

  function load({ file, certificates }: Chain): LoadedCertificate | null {
    const leaf = certificates.find((certificate) => !isAuthority(certificate));
    const held = keys.get(identify((leaf ?? certificates[0]).publicKey));
    if (held) unused.delete(held);
    if (!leaf || (!held && leaf.ca)) return null;
    if (!held) {
      throw new UsageError(
        `no key in ${folder} matches the certificate in ${file}\nPut its key beside it, or move it out of the directory.`,
      );
    }
    const certificate = pair({ cert: file, key: held.file }, certificates, held.key);
    check(certificate);
    return certificate;
  }

  const loaded = new Map<string, LoadedCertificate>();
  for (const [index, chain] of chains.entries()) {
    await nextTurn();
    if (chains.length > FEW) reportProgress("checking the certificates", index, chains.length);
    const certificate = orSkip(warnings, () => load(chain));
    if (certificate) loaded.set(chain.file, certificate);
  }
  for (const { file } of unused) warnings.push(`no certificate in ${folder} matches the key in ${file}`);
  const skipped = files.filter((file) => !loaded.has(file));
  return withLongestChains([...loaded.values(), ...keep(skipped, options)]);
}

/** Of certbot's cert.pem and fullchain.pem, the second is the one to serve. */
function withLongestChains(certificates: LoadedCertificate[]): LoadedCertificate[] {
  const byLeaf = new Map<string, LoadedCertificate>();
  for (const one of certificates) {
    const twin = byLeaf.get(one.leaf.fingerprint256);
    if (!twin || twin.identity.chain.length < one.identity.chain.length) byLeaf.set(one.leaf.fingerprint256, one);
  }
  return [...byLeaf.values()];
}

async function readFiles(files: string[], warnings: string[]): Promise<{ chains: Chain[]; keys: Map<string, Key> }> {
  const chains: Chain[] = [];
  const keys = new Map<string, Key>();
  for (const [index, file] of files.entries()) {
    if (files.length > FEW) reportProgress("reading the certificates' files", index, files.length);
    await nextTurn();
    const { certificates, key } = orSkip(warnings, () => readFile(file)) ?? {};
    if (certificates) chains.push({ file, certificates });
    if (key) keys.set(identify(createPublicKey(key)), { file, key });
  }
  return { chains, keys };
}

function readFile(file: string): { certificates?: X509Certificate[]; key?: KeyObject } {
  refusePipe(file);
  const blocks = readBlocks(file, "certificate or key");
  if (blocks.length === 0) {
    throw new UsageError(
      `${file} holds no PEM certificate or key\nWrite it again as PEM, or move it out of the directory.`,
    );
  }
  return {
    certificates: blocks.some(({ label }) => label === "CERTIFICATE") ? certificatesIn(file, blocks) : undefined,
    key: blocks.some(({ label }) => label.endsWith("PRIVATE KEY")) ? keyIn(file, blocks) : undefined,
  };
}

/** `openssl req -x509` marks a server's own certificate as an authority too. Its names give it away. */
function isAuthority(certificate: X509Certificate): boolean {
  if (!certificate.ca) return false;
  const isServer =
    certificate.subjectAltName !== undefined || namesOf(certificate).some((name) => /\.|^localhost$/.test(name));
  return !isServer || !certificate.checkIssued(certificate);
}

function identify(publicKey: KeyObject): string {
  return publicKey.export({ type: "spki", format: "der" }).toString("base64");
}
