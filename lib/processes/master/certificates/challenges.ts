import { isDeepStrictEqual } from "node:util";
import type { Challenge } from "../../../certificates/acme/challenge.js";
import type { CertificateStore } from "../../../certificates/store.js";
import { InFlightRequests } from "../draining/in-flight-requests.js";
import type { Workers } from "../workers/workers.js";

/** How long the last master's challenges are answered, unless they are offered again. */
const INHERITED_MS = 120_000;

/** Tells the workers which ACME challenges to answer, and for which names a handshake is to wait. */
export class Challenges {
  private readonly offered = new Map<string, Challenge>();
  /** The names that the workers wait for. */
  private readonly awaited = new Set<string>();
  private readonly oldWorkers: InFlightRequests | null;
  private isHandedOver = false;

  /** @param superseded Settles when the old workers are told to stop accepting. Null if there are none. */
  constructor(
    private readonly workers: Workers,
    private readonly store: CertificateStore,
    private readonly superseded: Promise<void> | null = null,
  ) {
    this.oldWorkers = superseded && new InFlightRequests(workers);
    store.onChange((names) => {
      const candidates = names.some((name) => name.startsWith("*.")) ? this.awaited : names;
      for (const name of candidates) if (this.awaited.has(name) && this.hasCertificate(name)) this.release(name);
    });
    workers.initialMessages.push(
      () => Array.from(this.offered.values(), (challenge) => ({ type: "challenge", challenge, isOffered: true })),
      () => Array.from(this.awaited, (name) => ({ type: "awaited-name", name, isAwaited: true })),
    );
  }

  get all(): Challenge[] {
    return [...this.offered.values()];
  }

  /** Settles once the workers answer it, an upgrade's old ones too. */
  async offer(challenge: Challenge): Promise<void> {
    this.add(challenge);
    // Workers of a release without ACME cannot answer, so they must have left the ports.
    await this.superseded;
    // Old workers answer no `sync`, but messages reach them in order, so the answer to any question will do.
    await Promise.all([this.workers.sync(), this.oldWorkers?.count("", "")]);
  }

  /** Leaves a later challenge for the same name in place. */
  withdraw(challenge: Challenge): void {
    const key = keyOf(challenge);
    if (this.isHandedOver || !isDeepStrictEqual(this.offered.get(key), challenge)) return;
    this.offered.delete(key);
    this.workers.broadcast({ type: "challenge", challenge, isOffered: false });
  }

  /** Handshakes for an awaited name, which may be a wildcard, wait briefly until it has a certificate. */
  setAwaited(name: string, isAwaited: boolean): void {
    if (!isAwaited) return this.release(name);
    if (this.awaited.has(name) || this.hasCertificate(name)) return;
    this.awaited.add(name);
    this.workers.broadcast({ type: "awaited-name", name, isAwaited });
  }

  /** An authority may be about to look, so from now on no challenge is withdrawn when its order stops. */
  beginHandover(): void {
    this.isHandedOver = true;
  }

  inherit(challenges: Challenge[]): void {
    for (const challenge of challenges.filter((challenge) => !this.offered.has(keyOf(challenge)))) {
      this.add(challenge);
      const isUnclaimed = (): boolean => this.offered.get(keyOf(challenge)) === challenge;
      setTimeout(() => isUnclaimed() && this.withdraw(challenge), INHERITED_MS).unref();
    }
  }

  private hasCertificate(name: string): boolean {
    return (this.store.find(name)?.notAfter ?? 0) > Date.now();
  }

  /** The workers are told after this turn, so that a certificate that was stored during it reaches them first. */
  private release(name: string): void {
    if (!this.awaited.delete(name)) return;
    setImmediate(() => {
      if (!this.awaited.has(name)) this.workers.broadcast({ type: "awaited-name", name, isAwaited: false });
    });
  }

  private add(challenge: Challenge): void {
    this.offered.set(keyOf(challenge), challenge);
    this.workers.broadcast({ type: "challenge", challenge, isOffered: true });
  }
}

export function keyOf(challenge: Challenge): string {
  return challenge.type === "http-01" ? `${challenge.name} ${challenge.token}` : challenge.name;
}
