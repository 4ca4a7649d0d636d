// Carries out one plan, and records each step before it takes it.
import { messageOf } from "../../base/errors.js";
import type { Log } from "../../base/log.js";
import type { TlsIdentity } from "../../config/tls-settings.js";
import { type AcmeFailure, failureOf } from "../acme/error.js";
import { newAccount, type OrderHost, type OrderJob, type RenewalInfo } from "../acme/job.js";
import { describeCertificate } from "../store.js";
import { backoffAfter } from "./backoff.js";
import { accountName, type Ledger } from "./ledger.js";
import type { Peers } from "./peers.js";
import { failuresOf, type Plan } from "./plan.js";
import type { Attempt, OrderRecord } from "./records.js";

type OpenOrder = NonNullable<OrderRecord["open"]>;

export type OrderRequest = Omit<OrderJob, "authority" | "dnsHook"> & { directory: string };

/** The authorities, by their directories. */
export interface Issuer {
  order(request: OrderRequest, host: OrderHost, signal: AbortSignal): Promise<TlsIdentity>;
  renewalInfo(directory: string, chain: string): Promise<RenewalInfo | null>;
}

export interface PlacingParts {
  ledger: Ledger;
  issuer: Issuer;
  peers: Peers;
  challenges: Pick<OrderHost, "offer" | "withdraw">;
  log: Log;
  now(): number;
}

/** False if another router is making the account. The key is saved before it is used, so a crash makes no second one. */
export async function ensureAccount(directory: string, { ledger, peers }: PlacingParts): Promise<boolean> {
  const name = accountName(directory);
  if (ledger.accounts.has(name)) return true;
  const lease = await peers.lease(`account-${name}`);
  if (lease && !ledger.accounts.has(name)) await ledger.put("account", name, { directory, ...newAccount() });
  lease?.release();
  return ledger.accounts.has(name);
}

export class Placing {
  private open: OpenOrder;

  /** The account must exist. `onPlaced` is called once the order could be taken up again from the records. */
  constructor(
    private readonly name: string,
    private readonly plan: Plan,
    private readonly parts: PlacingParts,
    private readonly onPlaced: () => void,
  ) {
    const { directory } = plan.purchase;
    const { key = "", url = null } = parts.ledger.accounts.get(accountName(directory)) ?? {};
    this.open = (plan.resumes && this.record.open) || { directory, account: { key, url }, progress: null };
  }

  private get record(): OrderRecord {
    return this.parts.ledger.orderOf(this.name);
  }

  /** The budget is charged before this first yields. After an abort, the order is left open for whoever comes next. */
  async run(signal: AbortSignal): Promise<void> {
    const { name, plan, parts } = this;
    const { ledger, issuer, log } = parts;
    const { directory, isRenewal } = plan.purchase;
    if (plan.resumes) this.onPlaced();
    else await this.charge();
    if (ledger.files.trouble && !plan.resumes) return this.refund();
    log.info({ name, directory, challenge: plan.challenges[0], resumed: plan.resumes }, "ordering a certificate");
    try {
      const { account, progress: resume } = this.open;
      const replaces = isRenewal ? ledger.chainOf(name) : null;
      // One kind of challenge, since each further one is another order, which the budget has to allow.
      const request = { directory, account, names: [name], challengeTypes: [plan.challenges[0]], replaces, resume };
      await this.onIssued(await issuer.order(request, this.host(), signal));
    } catch (error) {
      if (!signal.aborted) await this.onFailed(failureOf(error));
    }
  }

  private host(): OrderHost {
    const { ledger, peers, challenges, log } = this.parts;
    return {
      offer: async (challenge) => {
        const shared = peers.offer(challenge).catch((error: unknown) => {
          log.warn({ name: this.name, cause: messageOf(error) }, "other routers may not answer this challenge");
        });
        await Promise.all([challenges.offer(challenge), shared]);
      },
      withdraw: (challenge) => [challenges, peers].forEach((place) => place.withdraw(challenge)),
      onAccount: async (account) => {
        const { directory } = this.open;
        const saved = ledger.accounts.get(accountName(directory));
        const isNews = saved?.key === this.open.account.key && (saved.key !== account.key || saved.url !== account.url);
        this.open = { ...this.open, account };
        if (isNews) await ledger.put("account", accountName(directory), { directory, ...account });
      },
      onProgress: async (progress) => {
        const formerUrl = this.open.progress?.url;
        this.open = { ...this.open, progress };
        // The order that was to be resumed had lapsed, and this is another.
        if (formerUrl && formerUrl !== progress.url) await this.charge();
        else await ledger.amend(this.name, { open: this.open });
        this.onPlaced();
        if (ledger.files.trouble) throw new Error(ledger.files.trouble);
      },
    };
  }

  private attemptsEndedAs(outcome: Attempt["outcome"]): Attempt[] {
    return this.record.attempts.map((attempt) => (attempt.outcome === "open" ? { ...attempt, outcome } : attempt));
  }

  private charge(): Promise<void> {
    const { directory, domain, app, isRenewal } = this.plan.purchase;
    const attempt: Attempt = { at: this.parts.now(), directory, domain, app, isRenewal, outcome: "open" };
    return this.parts.ledger.amend(this.name, {
      attempts: [...this.attemptsEndedAs("failed"), attempt],
      open: this.open,
    });
  }

  private refund(change: Partial<OrderRecord> = {}): Promise<void> {
    const attempts = this.record.attempts.filter(({ outcome }) => outcome !== "open");
    return this.parts.ledger.amend(this.name, { ...change, attempts, open: null });
  }

  private async onIssued(identity: TlsIdentity): Promise<void> {
    const { name, plan } = this;
    const { ledger, log } = this.parts;
    const { directory } = plan.purchase;
    const { names, notBefore, notAfter, issuer } = describeCertificate(identity);
    const ended = { attempts: this.attemptsEndedAs("issued"), open: null };
    if (notAfter <= this.parts.now() || !names.includes(name)) {
      await ledger.amend(name, ended);
      const message = "the authority sent a certificate that has expired, or is for another name. Check the clock.";
      return this.onFailed({ kind: "refused", retryAt: null, problemType: null, message });
    }
    const saved = ledger.put("certificate", name, { directory, notBefore, notAfter, issuer, ...identity });
    // A wait that one authority has demanded outlasts a success at the other.
    const demanded = this.record.backoffs.filter((one) => one.isDemanded && one.directory !== directory);
    const backoffs = demanded.map((one) => ({ ...one, failures: 0 }));
    log.info({ name, directory, not_after: new Date(notAfter).toISOString() }, "obtained a certificate");
    await Promise.all([saved, ledger.amend(name, { ...ended, backoffs, challenge: plan.challenges[0] })]);
  }

  private async onFailed(failure: AcmeFailure): Promise<void> {
    const { name, plan, record } = this;
    const { ledger, log } = this.parts;
    const { directory, domain } = plan.purchase;
    // The name is not at fault, and goes on as soon as the disk takes its order.
    if (ledger.files.trouble && failure.kind === "local" && this.open.progress) return;
    const wasPlaced = this.open.progress !== null;
    const notAfter = ledger.certificates.get(name)?.notAfter ?? null;
    const failures = failuresOf(record, directory) + 1;
    const attempt = { name, domain, directory, failures, wasPlaced, notAfter, challenges: plan.challenges.length };
    const backoff = backoffAfter(failure, attempt, this.parts.now());
    const backoffs = [...record.backoffs.filter((one) => one.directory !== directory), backoff];
    const fields = { name, directory, cause: failure.message, next_attempt: new Date(backoff.until).toISOString() };
    if (notAfter === null) log.warn(fields, "cannot obtain a certificate");
    else log.error({ ...fields, not_after: new Date(notAfter).toISOString() }, "cannot renew a certificate");

    const challenge = plan.challenges[1] ?? plan.challenges[0];
    if (failure.kind === "validation") {
      await ledger.amend(name, { backoffs, attempts: this.attemptsEndedAs("invalid"), open: null, challenge });
    } else if (failure.kind === "refused" || (failure.kind === "account" && wasPlaced)) {
      await ledger.amend(name, {
        backoffs,
        attempts: this.attemptsEndedAs("failed"),
        open: null,
        ...(wasPlaced && { challenge }),
      });
    } else if (!wasPlaced) await this.refund({ backoffs });
    else await ledger.amend(name, failure.kind === "local" ? { backoffs, challenge } : { backoffs });
  }
}
