import { messageOf, UsageError } from "../base/errors.js";
import { reportProgress } from "../base/progress.js";
import type { Origins } from "../config/layers.js";
import { isPemText } from "../config/pem.js";
import type { CertificateFiles, Settings, TlsSettings } from "../config/router-settings.js";
import { ChainChecker, checkForNativeTransport, loadCertificate, type LoadedCertificate } from "./certificate.js";
import { type DirectoryOptions, keep, loadDirectory } from "./directory.js";
import { FileScan, Kind } from "./file-scan.js";

/** What `tls.cert`, `tls.certificates` and `tls.directory` held. */
export interface ServedFiles {
  /** The first is the fallback. */
  certificates: LoadedCertificate[];
  /** Absent if they were not read by this process. */
  scan?: FileScan;
}

interface ReadOptions {
  warnings: string[];
  origins?: Origins;
  /** Only the files that have changed since are read, and a bad one leaves its certificate in use. */
  running?: ServedFiles;
  /** No operator waits to hear of a bad file, so one that the settings name is a warning too. */
  isUnattended?: boolean;
}

/** Throws `UsageError`. Keys are held to the native transport's limits only if `settings` name it. */
export async function readServedFiles(
  { tls, transport, acme }: Settings,
  { warnings, origins = new Map(), running, isUnattended = false }: ReadOptions,
): Promise<Required<ServedFiles>> {
  const scan = new FileScan(running?.scan);
  const options: DirectoryOptions = {
    scan,
    warnings: [],
    passphrase: tls?.passphrase ?? null,
    inUse: new Map(running?.certificates.map((one) => [one.file, one])),
    checker: new ChainChecker(),
    check: transport === "native" ? checkForNativeTransport : () => {},
  };
  let all = tls ? await loadListed(tls, origins, options, isUnattended) : [];
  if (tls?.directory) all = all.concat(await loadDirectory(tls.directory, options, isUnattended));
  scan.end();
  if (tls?.directory && all.length === 0 && !acme.email) {
    const mend = options.warnings.join("\n") || "Put one there with its key, as NAME.crt and NAME.key.";
    const error = new UsageError(`there is no certificate in ${tls.directory} that can be served\n${mend}`);
    if (!isUnattended) throw error;
    all = keep([...options.inUse.keys()], options);
  }
  for (const warning of options.warnings) warnings.push(warning);
  const seen = new Set<string>();
  return { scan, certificates: all.filter(({ fingerprint }) => !seen.has(fingerprint) && seen.add(fingerprint)) };
}

async function loadListed(
  { cert, key, certificates }: TlsSettings,
  origins: Origins,
  options: DirectoryOptions,
  isUnattended: boolean,
): Promise<LoadedCertificate[]> {
  const { scan, checker, check, warnings } = options;
  const loaded: LoadedCertificate[] = [];

  function add(files: CertificateFiles, names: { cert: string; key: string }): void {
    const passphrase = files.passphrase ?? options.passphrase;
    const paths = [files.cert, files.key].filter((value) => !isPemText(value));
    const version = [files.key, passphrase, ...paths.map((path) => scan.stamp(path))].join("\0");
    // A pipe has given what it had, and to open it again could wait for ever.
    if (isUnattended && paths.some((path) => scan.is(path, Kind.Special))) {
      return void loaded.push(...keep([files.cert], { ...options, warnings: [] }));
    }
    try {
      const load = (): LoadedCertificate => loadCertificate({ ...files, passphrase }, names, checker);
      const certificate = scan.reuse(`listed\0${files.cert}`, version, load);
      check(certificate);
      loaded.push(certificate);
    } catch (error) {
      if (!isUnattended) throw error;
      warnings.push(messageOf(error).replaceAll("\n", ". "));
      loaded.push(...keep([files.cert], options));
    }
  }

  const certOrigin = origins.get("tls.cert") ?? "tls.cert";
  if (cert && key) add({ cert, key }, { cert: certOrigin, key: origins.get("tls.key") ?? certOrigin });
  for (const [index, files] of certificates.entries()) {
    if (scan.isTurnOver) await scan.nextTurn();
    const origin = `${origins.get("tls.certificates") ?? "tls.certificates"} (entry ${index + 1})`;
    add(files, { cert: origin, key: origin });
    reportProgress("reading the certificates", index + 1, certificates.length);
  }
  return loaded;
}
