import { messageOf } from "../../base/errors.js";
import { BoundedWarning } from "../../base/log.js";
import { latch, within } from "../../base/waiting.js";
import { wildcardOver } from "../../base/wildcard.js";
import type { RenewalInfo } from "../acme/job.js";
import type { CertificateStore } from "../store.js";
import { type DomainOf, isWildcard } from "./names.js";
import { ensureAccount, Placing, type PlacingParts } from "./placing.js";
import {
  directoriesOf,
  DISK_RETRY_MS,
  failuresOf,
  type Need,
  type OrderSettings,
  type Plan,
  planOrder,
} from "./plan.js";
import { type CertificateFacts, HOUR } from "./records.js";
import { firstCheckAt, nextCheckAt, renewalAt } from "./renewal.js";
import type { OrderStatus } from "./status.js";

/**
 * In the order of their turns: how many orders of that rank and the later ones may run at once. A name that does not
 * point here may take half a minute to fail, so those that have failed before get few places.
 */
const PLACES = { renewal: 12, operator: 10, bus: 8, retry: 3 };
const PLACES_OF_AN_APP = 4;
/** Any other order gives up its place after this long, and goes on. The budget bounds how many do. */
const PLACE_HELD_MS = 3000;
const CHECKS_AT_ONCE = 4;
const PASS_GAP_MS = 50;
/** Longer if need be, so that thousands of waiting names take no more than this part of the time. */
const PASS_SHARE = 1 / 50;
const LONGEST_PASS_GAP_MS = 1000;
const LEASE_RETRY_MS = 2000;
/** Timers stand still while a machine sleeps, and the clock may be set. */
const LONGEST_SLEEP_MS = 60_000;
const HANDOVER_MS = 5000;
const PORTS_SHUT = "the router's ports are not open";

type Rank = keyof typeof PLACES;
const RANKS = Object.keys(PLACES) as Rank[];

export interface SchedulerParts extends PlacingParts {
  store: CertificateStore;
  settings(): OrderSettings;
  domainOf: DomainOf;
  /** While they are not, every validation would fail. Call `review` when they open. */
  arePortsOpen(): boolean;
  /** Asked just before an order: whether the name still has its route, and is still allowed. */
  confirm(name: string): Promise<boolean>;
  setAwaited(name: string, isAwaited: boolean): void;
}

interface Entry extends Need {
  /** Nothing is to be done for it before this. */
  dueAt: number;
  /** Why it is not being ordered, if it needs a certificate. */
  hold: { until: number; reason: string | null } | null;
  renewal: { of: CertificateFacts; window: RenewalInfo | null; checkAt: number } | null;
}

interface Job {
  holdsPlaceUntil: number;
  rank: Rank;
  app: string | null;
  placed: Promise<void>;
  ended: Promise<void>;
}

/** Gets each wanted name a certificate and keeps it renewed, as soon as the plan and a free place allow. */
export class Scheduler {
  private readonly entries = new Map<string, Entry>();
  private readonly jobs = new Map<string, Job>();
  private readonly checks = new Map<string, Promise<void>>();
  private readonly aborter = new AbortController();
  private readonly heldBack: BoundedWarning;
  private timer: NodeJS.Timeout | undefined;
  private wakeAt = Infinity;
  private nextPassAt = 0;
  private reloadedAt = 0;
  private reviewsAll = false;
  private isStopping = false;

  constructor(private readonly parts: SchedulerParts) {
    this.heldBack = new BoundedWarning(parts.log, "an order for a certificate is held back");
  }

  /** `app` is null for the operator's name. */
  want(name: string, app: string | null): void {
    const entry = this.entries.get(name) ?? {
      name,
      domain: this.parts.domainOf(name),
      app,
      dueAt: 0,
      hold: null,
      renewal: null,
    };
    this.entries.set(name, Object.assign(entry, { app }));
    this.review(name);
  }

  /** Its certificate stays until it expires. An order that is under way is finished, since it has been paid for. */
  unwant(name: string): void {
    if (!this.entries.delete(name)) return;
    this.parts.setAwaited(name, false);
    if (isWildcard(name)) this.review();
  }

  /** Looks at a name again, or at all of them. */
  review(name?: string): void {
    const entry = name === undefined ? undefined : this.entries.get(name);
    if (entry) entry.dueAt = 0;
    if (name === undefined || isWildcard(name)) this.reviewsAll = true;
    else if (!entry) return;
    this.wakeIn(0);
  }

  /** The operator may have mended what failed. */
  onReload(): void {
    this.reloadedAt = this.parts.now();
    this.review();
  }

  list(): OrderStatus[] {
    const statuses: OrderStatus[] = [];
    const commonReason = this.parts.arePortsOpen() ? null : PORTS_SHUT;
    for (const { name, hold } of this.entries.values()) {
      const isRunning = this.jobs.has(name);
      if (!hold && !isRunning) continue;
      const record = this.parts.ledger.orderOf(name);
      const attempts = failuresOf(record);
      const errors = record.backoffs.filter(({ failures }) => failures > 0).map(({ error }) => error);
      const reason = isRunning ? null : (hold?.reason ?? commonReason);
      let state: OrderStatus["state"] = reason === null ? "pending" : attempts > 0 ? "failing" : "held_back";
      if (isRunning) state = this.parts.ledger.certificates.has(name) ? "renewing" : "ordering";
      const lastError = [...new Set(reason === null ? errors : [...errors, reason])].join("; ") || null;
      const nextAttemptAt = hold?.reason && !isRunning && Number.isFinite(hold.until) ? hold.until : null;
      statuses.push({ name, state, attempts, lastError, nextAttemptAt });
    }
    return statuses;
  }

  /** Starts all that is due. Settles when all that is running has ended. */
  async pass(): Promise<void> {
    clearTimeout(this.timer);
    this.wakeAt = Infinity;
    if (this.isStopping) return;
    const began = performance.now();
    const { files } = this.parts.ledger;
    const isDiskBack = files.trouble !== null && files.flush();
    if (isDiskBack || this.reviewsAll) for (const entry of this.entries.values()) entry.dueAt = 0;
    this.reviewsAll = false;
    const now = this.parts.now();
    const due: Record<Rank, Entry[]> = { renewal: [], operator: [], bus: [], retry: [] };
    for (const entry of this.entries.values()) {
      if (entry.dueAt <= now && !this.jobs.has(entry.name) && this.needsOrder(entry, now))
        due[this.rankOf(entry)].push(entry);
    }
    for (const rank of RANKS) for (const entry of due[rank]) this.startIfAllowed(entry, rank);
    // One that is due and waits for a place is woken when a job ends, or gives up its own.
    let next = now + (files.trouble ? DISK_RETRY_MS : LONGEST_SLEEP_MS);
    for (const { dueAt } of this.entries.values()) if (dueAt > now && dueAt < next) next = dueAt;
    const ended = performance.now();
    this.nextPassAt = ended + Math.min(Math.max(PASS_GAP_MS, (ended - began) / PASS_SHARE), LONGEST_PASS_GAP_MS);
    for (const { holdsPlaceUntil } of this.jobs.values())
      if (holdsPlaceUntil > now) next = Math.min(next, holdsPlaceUntil);
    this.wakeIn(next - now);
    await Promise.all([...Array.from(this.jobs.values(), ({ ended }) => ended), ...this.checks.values()]);
  }

  /** Lets each order that is being placed reach the disk, so that the next master resumes it and places no other. */
  async stop(): Promise<void> {
    this.isStopping = true;
    clearTimeout(this.timer);
    await within(HANDOVER_MS, Promise.all(Array.from(this.jobs.values(), ({ placed }) => placed)));
    this.aborter.abort();
  }

  private wakeIn(delay: number): void {
    const now = performance.now();
    const at = Math.max(now + delay, this.nextPassAt);
    if (this.isStopping || at >= this.wakeAt) return;
    clearTimeout(this.timer);
    this.wakeAt = at;
    this.timer = setTimeout(() => void this.pass(), at - now).unref();
  }

  /** If not, it sets when to look again. */
  private needsOrder(entry: Entry, now: number): boolean {
    const { ledger, store } = this.parts;
    const { name } = entry;
    const certificate = ledger.certificates.get(name);
    const renewAt = certificate ? this.renewalOf(entry, certificate, now) : 0;
    if (renewAt > now) {
      const checkAt = this.checks.has(name) ? Infinity : (entry.renewal?.checkAt ?? Infinity);
      return this.rest(entry, Math.min(renewAt, checkAt));
    }
    const wildcard = isWildcard(name) ? null : wildcardOver(name);
    const over = wildcard && this.entries.get(wildcard);
    if (store.coveredByFile(name) || (over && (ledger.certificates.get(over.name)?.notAfter ?? 0) > now)) {
      // An exact name outranks a wildcard, so it would be served after it had expired.
      if (certificate) ledger.forgetCertificate(name);
      return this.rest(entry, now + HOUR);
    }
    if (
      over &&
      this.parts.settings().acme.dnsHook !== null &&
      failuresOf(ledger.orderOf(over.name)) === 0 &&
      !over.hold?.reason
    ) {
      return this.rest(entry, now + HOUR);
    }
    entry.hold ??= { until: 0, reason: null };
    return true;
  }

  private rest(entry: Entry, until: number): false {
    if (entry.hold) this.parts.setAwaited(entry.name, false);
    entry.hold = null;
    entry.dueAt = until;
    return false;
  }

  private renewalOf(entry: Entry, certificate: CertificateFacts, now: number): number {
    // Such as one from a staging authority, after the move to the real one.
    if (!directoriesOf(this.parts.settings()).includes(certificate.directory)) return 0;
    if (entry.renewal?.of !== certificate) {
      entry.renewal = { of: certificate, window: null, checkAt: firstCheckAt(entry.name, certificate, now) };
    }
    const renewAt = renewalAt(entry.name, certificate, entry.renewal.window);
    const mayCheck = this.checks.size < CHECKS_AT_ONCE && !this.checks.has(entry.name);
    if (renewAt > now && entry.renewal.checkAt <= now && mayCheck) {
      const check = this.check(entry.name, entry.renewal).finally(() => {
        this.checks.delete(entry.name);
        this.review(entry.name);
      });
      this.checks.set(entry.name, check);
    }
    return renewAt;
  }

  private async check(name: string, renewal: NonNullable<Entry["renewal"]>): Promise<void> {
    const { issuer, ledger } = this.parts;
    const window = await issuer.renewalInfo(renewal.of.directory, ledger.chainOf(name) ?? "").catch(() => null);
    renewal.window = window ?? renewal.window;
    renewal.checkAt = nextCheckAt(window, this.parts.now());
  }

  private rankOf({ name, app }: Entry): Rank {
    const { ledger } = this.parts;
    const failures = failuresOf(ledger.orderOf(name));
    if (ledger.certificates.has(name) && failures < 2) return "renewal";
    return failures > 0 ? "retry" : app === null ? "operator" : "bus";
  }

  private hasPlace(rank: Rank, app: string | null): boolean {
    const now = this.parts.now();
    const jobs = [...this.jobs.values()].filter(({ holdsPlaceUntil }) => holdsPlaceUntil > now);
    const isFull = (limited: Rank, at: number): boolean =>
      at <= RANKS.indexOf(rank) && jobs.filter((job) => RANKS.indexOf(job.rank) >= at).length >= PLACES[limited];
    if (RANKS.some(isFull)) return false;
    return rank !== "bus" || jobs.filter((job) => job.rank === "bus" && job.app === app).length < PLACES_OF_AN_APP;
  }

  /** Null if it has to wait. */
  private planFor(entry: Entry): Plan | null {
    const { ledger } = this.parts;
    const now = this.parts.now();
    const plan = planOrder(entry, { settings: this.parts.settings(), ledger, now, reloadedAt: this.reloadedAt });
    if ("purchase" in plan) return plan;
    if (plan.reason !== entry.hold?.reason && failuresOf(ledger.orderOf(entry.name)) === 0) {
      this.heldBack.warn({ name: entry.name, cause: plan.reason });
    }
    // The names under a wildcard have been waiting for it.
    if (isWildcard(entry.name) && !entry.hold?.reason) this.review();
    entry.hold = plan;
    entry.dueAt = plan.until;
    this.parts.setAwaited(entry.name, false);
    return null;
  }

  private startIfAllowed(entry: Entry, rank: Rank): void {
    const plan = this.parts.arePortsOpen() && this.hasPlace(rank, entry.app) && this.planFor(entry);
    if (!plan) return;
    const { name, app } = entry;
    const placed = latch();
    entry.hold = { until: 0, reason: null };
    if (rank !== "retry" && !this.parts.ledger.certificates.has(name)) this.parts.setAwaited(name, true);
    const ended = this.order(entry, plan.purchase.directory, placed.open)
      .catch((error: unknown) => {
        this.heldBack.warn({ name, cause: messageOf(error) });
        return false;
      })
      .then((hasRun) => {
        placed.open();
        this.jobs.delete(name);
        // A failure gives its part of the budget back.
        if (hasRun) return this.review(this.parts.ledger.orderOf(name).backoffs.length > 0 ? undefined : name);
        entry.dueAt = this.parts.now() + LEASE_RETRY_MS;
        this.wakeIn(0);
      });
    const holdsPlaceUntil = rank === "retry" ? Infinity : this.parts.now() + PLACE_HELD_MS;
    this.jobs.set(name, { rank, app, holdsPlaceUntil, placed: placed.opened, ended });
  }

  /** False if it is to be tried again shortly, as when another router has the name. */
  private async order(entry: Entry, directory: string, onPlaced: () => void): Promise<boolean> {
    const { parts } = this;
    if (!(await parts.confirm(entry.name)) || !(await ensureAccount(directory, parts))) return false;
    const lease = await parts.peers.lease(entry.name);
    if (!lease) return false;
    try {
      // Other orders, here and on other routers, may have changed the answer meanwhile.
      const plan =
        !this.isStopping && parts.arePortsOpen() && this.needsOrder(entry, parts.now()) && this.planFor(entry);
      if (!plan || plan.purchase.directory !== directory) return true;
      await new Placing(entry.name, plan, parts, onPlaced).run(AbortSignal.any([this.aborter.signal, lease.signal]));
      return !lease.signal.aborted;
    } finally {
      lease.release();
    }
  }
}
