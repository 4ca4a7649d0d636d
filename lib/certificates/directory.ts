import { readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { codeOf, messageOf, UsageError } from "../base/errors.js";
import { reportProgress } from "../base/progress.js";
import { type Certificate, certificatesIn, type ChainChecker, type LoadedCertificate, pair } from "./certificate.js";
import { type FileScan, Kind } from "./file-scan.js";
import { readBlocks } from "./pem-blocks.js";
import { isKeyBlock, keyIn, type PrivateKey } from "./private-key.js";
import { isIssuedBy } from "./x509.js";

const CERTIFICATE_FILE = /\.(?:pem|crt|cer|cert|key|p12|pfx)$/i;
const DEFAULT_ENTRY = /^default(?:\/|\.\w+$)/;
/** A folder with no more than this holds one site, and is only a part of the step that reads the folders. */
const FEW = 10;

const READ_FAILURES: Record<string, string> = {
  ENOENT: "there is no such directory\nCheck the path.",
  ENOTDIR: "it is not a directory\nGive a single file as tls.cert.",
  EACCES: "permission denied\nLet the user that runs router2g read it.",
};

interface Contents {
  file: string;
  certificates?: Certificate[];
  key?: PrivateKey;
  /** What its certificates made with the key that they last had. */
  paired?: { key: PrivateKey; certificate: LoadedCertificate };
}

export interface DirectoryOptions {
  scan: FileScan;
  warnings: string[];
  passphrase: string | null;
  /** What is served now, by the file that it came from. */
  inUse: ReadonlyMap<string, LoadedCertificate>;
  checker: ChainChecker;
  /** Throws `UsageError` for a certificate that cannot be served after all. */
  check: (certificate: LoadedCertificate) => void;
}

/**
 * The certificates in a directory and in its own folders: the one called `default` first, and the rest in order of
 * their paths. Keys are matched to certificates by content, so no tool's way of naming files needs to be known.
 * Many sites share a directory, so a bad entry is only a warning, and what it held before stays in use. With
 * `mayBeUnreadable`, the same goes for the directory itself.
 */
export async function loadDirectory(
  directory: string,
  options: DirectoryOptions,
  mayBeUnreadable: boolean,
): Promise<LoadedCertificate[]> {
  const { scan, warnings, inUse } = options;
  const prefix = join(directory, "/");
  const list = (): string[] => entriesOf(directory, scan);
  const entries = mayBeUnreadable ? orSkip(warnings, list) : list();
  if (!entries)
    return keep(
      [...inUse.keys()].filter((file) => file.startsWith(prefix)),
      options,
    );
  const folders: string[] = [];
  for (const [index, path] of entries.entries()) {
    if (scan.isTurnOver) await scan.nextTurn();
    reportProgress("listing the certificates", index, entries.length);
    if (scan.is(path, Kind.Folder)) folders.push(path);
  }
  const found = [await loadFolder(directory, entries, options)];
  for (const [index, folder] of folders.entries()) {
    if (scan.isTurnOver) await scan.nextTurn();
    reportProgress("reading the certificates' folders", index, folders.length);
    const wereThere = (): string[] => [...inUse.keys()].filter((file) => dirname(file) === folder);
    const files = orSkip(warnings, () => entriesOf(folder, scan));
    found.push(files ? await loadFolder(folder, files, options) : keep(wereThere(), options));
  }
  const all = found.flat().sort((a, b) => (a.file < b.file ? -1 : 1));
  const isDefault = ({ file }: LoadedCertificate): boolean => DEFAULT_ENTRY.test(file.slice(prefix.length));
  return [...all.filter(isDefault), ...all.filter((one) => !isDefault(one))];
}

function orSkip<Result>(warnings: string[], read: () => Result): Result | null {
  try {
    return read();
  } catch (error) {
    warnings.push(`skipped an entry of tls.directory: ${messageOf(error).replaceAll("\n", ". ")}`);
    return null;
  }
}

/** What is in use from files that can no longer be served. */
export function keep(files: string[], { inUse, warnings }: DirectoryOptions): LoadedCertificate[] {
  return files.flatMap((file) => {
    const certificate = inUse.get(file);
    if (!certificate) return [];
    warnings.push(`the last good certificate of ${file} stays in use; mend it before the next start`);
    return certificate;
  });
}

function entriesOf(folder: string, scan: FileScan): string[] {
  try {
    return scan.reuse(folder, scan.stamp(folder), () => {
      // Kubernetes keeps a volume's real files in hidden folders, and links to them by their plain names.
      const names = readdirSync(folder).filter((name) => !name.startsWith(".") && name !== "lost+found");
      return names.sort().map((name) => join(folder, name));
    });
  } catch (error) {
    const code = codeOf(error) ?? "";
    throw new UsageError(
      `cannot read the certificates in ${folder}: ${READ_FAILURES[code] ?? `${code}\nCheck the path.`}`,
    );
  }
}

async function loadFolder(folder: string, entries: string[], options: DirectoryOptions): Promise<LoadedCertificate[]> {
  const { scan, warnings, checker, check } = options;
  const files = entries.filter((path) => CERTIFICATE_FILE.test(path) && !scan.is(path, Kind.Folder));
  const contents = await readFiles(files, options);
  const keys = new Map<string, { file: string; key: PrivateKey }>();
  for (const { file, key } of contents) if (key) keys.set(key.publicKey, { file, key });
  const unused = new Set(keys.values());

  function load(chain: Contents): LoadedCertificate | null {
    const { file, certificates } = chain;
    if (!certificates) return null;
    const leaf = certificates.find((certificate) => !isAuthority(certificate));
    const held = keys.get((leaf ?? certificates[0]).publicKey);
    if (held) unused.delete(held);
    if (!leaf || (!held && leaf.isCa)) return null;
    if (!held) {
      throw new UsageError(
        `no key in ${folder} matches the certificate in ${file}\nPut its key beside it, or move it out of the directory.`,
      );
    }
    const { key } = held;
    if (chain.paired?.key !== key) {
      chain.paired = { key, certificate: pair({ cert: file, key: held.file }, certificates, key, checker) };
    }
    check(chain.paired.certificate);
    return chain.paired.certificate;
  }

  const loaded = new Map<string, LoadedCertificate>();
  for (const [index, chain] of contents.entries()) {
    if (scan.isTurnOver) await scan.nextTurn();
    if (contents.length > FEW) reportProgress("checking the certificates", index, contents.length);
    const certificate = orSkip(warnings, () => load(chain));
    if (certificate) loaded.set(chain.file, certificate);
  }
  for (const { file } of unused) warnings.push(`no certificate in ${folder} matches the key in ${file}`);
  const kept = keep(
    files.filter((file) => !loaded.has(file)),
    options,
  );
  // certbot renews cert.pem first, and clients cannot verify that without its issuers.
  if (kept.some(({ file }) => basename(file) === "fullchain.pem")) loaded.delete(join(folder, "cert.pem"));
  return withLongestChains([...loaded.values(), ...kept]);
}

/** Of certbot's cert.pem and fullchain.pem, the second is the one to serve. */
function withLongestChains(certificates: LoadedCertificate[]): LoadedCertificate[] {
  const byLeaf = new Map<string, LoadedCertificate>();
  for (const one of certificates) {
    const twin = byLeaf.get(one.fingerprint);
    if (!twin || twin.identity.chain.length < one.identity.chain.length) byLeaf.set(one.fingerprint, one);
  }
  return [...byLeaf.values()];
}

async function readFiles(files: string[], options: DirectoryOptions): Promise<Contents[]> {
  const { scan, warnings, passphrase } = options;
  const found: Contents[] = [];
  for (const [index, file] of files.entries()) {
    if (scan.isTurnOver) await scan.nextTurn();
    if (files.length > FEW) reportProgress("reading the certificates' files", index, files.length);
    const version = passphrase === null ? scan.stamp(file) : `${scan.stamp(file)}\0${passphrase}`;
    const contents = orSkip(warnings, () => scan.reuse(file, version, () => readFile(file, options)));
    if (contents) found.push(contents);
  }
  return found;
}

function readFile(file: string, { scan, passphrase }: DirectoryOptions): Contents {
  if (scan.is(file, Kind.Special)) {
    throw new UsageError(`${file} is a pipe or a device, which cannot be read again\nUse a file.`);
  }
  const blocks = readBlocks(file, "certificate or key", file, passphrase);
  if (blocks.length === 0) {
    throw new UsageError(
      `${file} holds no PEM certificate or key\nWrite it again as PEM, or move it out of the directory.`,
    );
  }
  return {
    file,
    certificates: blocks.some(({ label }) => label === "CERTIFICATE") ? certificatesIn(file, blocks) : undefined,
    key: blocks.some(isKeyBlock) ? keyIn(file, blocks, passphrase) : undefined,
  };
}

/** `openssl req -x509` marks a server's own certificate as an authority too. Its names give it away. */
function isAuthority(certificate: Certificate): boolean {
  if (!certificate.isCa) return false;
  const isServer = certificate.hasAltNames || certificate.names.some((name) => /\.|^localhost$/.test(name));
  return !isServer || !isIssuedBy(certificate, certificate);
}
