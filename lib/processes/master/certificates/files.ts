import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../../../base/errors.js";
import type { LoadedCertificate } from "../../../certificates/certificate.js";
import { dateWarnings, type Validity, validityOf } from "../../../certificates/dates.js";
import { FileWatcher } from "../../../certificates/file-watcher.js";
import { readServedFiles, type ServedFiles } from "../../../certificates/served-files.js";
import type { MasterParts, MasterTask } from "../parts.js";
import { byFingerprint, CertificateSaver, isSameCertificate } from "./saved-files.js";

/** Files must stand still this long, so that a tool can finish writing them. */
const SETTLE_MS = 250;
/** In a large directory, some file may always be changing. */
const MOST_PASSES = 4;

const idOf = ({ fingerprint }: LoadedCertificate): string => `file:${fingerprint}`;

/** Keeps the store the same as the certificates' files, and the keeper's copy the same as the store. */
export class FileCertificates implements MasterTask {
  private readonly watcher = new FileWatcher(() => void this.refresh());
  private readonly saver: CertificateSaver;
  private saving = Promise.resolve();
  private state: "waiting" | "watching" | "reading" | "stopped" = "waiting";
  private isStale = false;
  /** Those of the last pass, which are not logged again. */
  private warnings = new Set<string>();

  /** `served` is kept up to date. */
  constructor(
    private readonly parts: Pick<MasterParts, "settings" | "masterState" | "saveState" | "certificates" | "log">,
    readonly served: ServedFiles,
  ) {
    this.saver = new CertificateSaver(parts.settings().stateDir, (error) =>
      parts.log.warn({ cause: messageOf(error) }, "cannot write the certificates' snapshot; the keeper holds them all"),
    );
    this.store([], served.certificates);
  }

  /** Of every certificate that comes from a file, the router's own for backends and the bus too. */
  get validities(): Validity[] {
    return [...this.served.certificates.map(validityOf), ...this.parts.masterState.tls.validities];
  }

  start(): void {
    this.state = "watching";
    if (this.served.scan) this.watcher.follow(this.served.scan.stamps);
    else if (this.parts.settings().tls) void this.refresh();
  }

  stop(): void {
    this.state = "stopped";
    this.watcher.stop();
  }

  /** Serves them at once. Settles when a master that replaces this one would too. */
  adopt(next: Required<ServedFiles>): Promise<void> {
    const isChanged = this.store(this.served.certificates, next.certificates);
    Object.assign(this.served, next);
    if (this.state !== "stopped") this.watcher.follow(next.scan.stamps);
    return isChanged ? this.save() : this.saving;
  }

  save(): Promise<void> {
    const { masterState } = this.parts;
    return this.enqueue(() =>
      this.saver.save(this.served.certificates, (saved) => {
        masterState.tls.saved = saved;
        return this.parts.saveState();
      }),
    );
  }

  /** Call it when the keeper has been told that this master is ready. */
  removeOtherSnapshots(): void {
    void this.enqueue(() => void (this.state !== "stopped" && this.saver.removeOtherSnapshots()));
  }

  private enqueue(step: () => Promise<void> | void): Promise<void> {
    const warn = (error: unknown): void =>
      this.parts.log.warn({ cause: messageOf(error) }, "cannot save the certificates");
    return (this.saving = this.saving.then(step).catch(warn));
  }

  /** Returns whether anything has changed. */
  private store(before: LoadedCertificate[], after: LoadedCertificate[]): boolean {
    const store = this.parts.certificates;
    const [old, now] = [byFingerprint(before), byFingerprint(after)];
    const added = after.filter((one) => !isSameCertificate(one, old.get(one.fingerprint)));
    const removed = before.filter(({ fingerprint }) => !now.has(fingerprint));
    for (const one of added) {
      const { file, names, notBefore, notAfter, issuer, identity } = one;
      store.put({ id: idOf(one), source: "file", origin: file, names, notBefore, notAfter, issuer, identity });
    }
    store.setFallback(after.length > 0 ? idOf(after[0]) : null);
    for (const one of removed) store.remove(idOf(one));
    return added.length + removed.length > 0 || before.at(0)?.fingerprint !== after.at(0)?.fingerprint;
  }

  private async refresh(): Promise<void> {
    this.isStale = true;
    if (this.state !== "watching") return;
    this.state = "reading";
    while (this.isStale && this.state === "reading") {
      await this.readChanges().catch((error: unknown) => this.warn([messageOf(error)]));
    }
    if (this.state === "reading") this.state = "watching";
  }

  private async readChanges(): Promise<void> {
    const settings = this.parts.settings();
    const { certificates, scan } = this.served;
    let next: Required<ServedFiles> | undefined;
    let warnings: string[] = [];
    for (let pass = 0; pass < MOST_PASSES; pass++) {
      if (next) await delay(SETTLE_MS, undefined, { ref: false });
      this.isStale = false;
      const last = next?.scan;
      const running = { certificates, scan: last ?? scan };
      next = await readServedFiles(settings, { warnings: (warnings = []), running, isUnattended: true });
      if (last?.sawSameAs(next.scan)) break;
    }
    if (!next || this.state === "stopped") return;
    // A reload has come between.
    if (this.served.scan !== scan) return void (this.isStale = true);
    const [old, now] = [byFingerprint(certificates), byFingerprint(next.certificates)];
    const added = next.certificates.filter((one) => !isSameCertificate(one, old.get(one.fingerprint)));
    const removed = certificates.filter(({ fingerprint }) => !now.has(fingerprint));
    await this.adopt(next);
    this.warn([...warnings, ...dateWarnings(added.map(validityOf))]);
    if (added.length + removed.length === 0) return;
    const files = [...new Set([...added, ...removed].map(({ file }) => file))].slice(0, 10);
    this.parts.log.info(
      { added: added.length, removed: removed.length, files },
      "the certificates' files have changed",
    );
  }

  private warn(warnings: string[]): void {
    for (const warning of warnings) if (!this.warnings.has(warning)) this.parts.log.warn(warning);
    this.warnings = new Set(warnings);
  }
}
