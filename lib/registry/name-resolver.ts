import { lookup } from "node:dns/promises";
import { codeOf } from "../base/errors.js";
import { type Latch, latch } from "../base/waiting.js";
import { BoundedWarning, type Log } from "../base/log.js";
import type { TableChange } from "../routing/changes.js";

/** libuv gives `getaddrinfo` half of its four threads. More at once would only queue where new names cannot overtake. */
const CONCURRENCY = 2;
/** A name with no address is tried again this soon: its service may be starting beside the router. */
const RETRY_MS = 1000;

export type Lookup = (name: string) => Promise<string[]>;

export type Resolution = Extract<TableChange, { op: "resolve" }>;

interface ResolvedName {
  readonly name: string;
  uses: number;
  /** All that the resolver gave. */
  found: string[];
  /** Those of them that workers may use. */
  addresses: string[];
  failure: string | null;
  readonly answered: Latch;
  timer?: NodeJS.Timeout;
}

async function systemLookup(name: string): Promise<string[]> {
  const answers = await lookup(name, { all: true });
  // An app on `localhost` more often listens on IPv4 alone than on IPv6 alone.
  return answers.sort((a, b) => a.family - b.family).map(({ address }) => address);
}

/** Keeps the addresses of backends' and route services' names current, so that no request waits for a resolver. */
export class NameResolver {
  private readonly entries = new Map<string, ResolvedName>();
  private readonly firstTries = new Set<ResolvedName>();
  private readonly refreshes = new Set<ResolvedName>();
  private readonly unresolved: BoundedWarning;
  private readonly forbidden: BoundedWarning;
  private isForbidden: (address: string) => boolean = () => false;
  private running = 0;

  constructor(
    private readonly refreshMs: number,
    private readonly onChange: (change: Resolution) => void,
    log: Log,
    private readonly lookup: Lookup = systemLookup,
  ) {
    this.unresolved = new BoundedWarning(log, "cannot resolve a backend's name");
    this.forbidden = new BoundedWarning(log, "a name has an address in forbidden_backends, which is not used");
  }

  get busy(): boolean {
    return this.running > 0;
  }

  /** Keeps such addresses from the workers, starting with those that they have. */
  forbid(isForbidden: (address: string) => boolean): void {
    this.isForbidden = isForbidden;
    for (const entry of this.entries.values()) this.publish(entry, entry.found);
  }

  /** A name is kept until `drop` has been called as often. */
  use(name: string): void {
    const known = this.entries.get(name);
    if (known) return void known.uses++;
    const entry: ResolvedName = { name, uses: 1, found: [], addresses: [], failure: null, answered: latch() };
    this.entries.set(name, entry);
    this.firstTries.add(entry);
    this.pump();
  }

  drop(name: string): void {
    const entry = this.entries.get(name);
    if (!entry || --entry.uses > 0) return;
    this.entries.delete(name);
    this.firstTries.delete(entry);
    this.refreshes.delete(entry);
    clearTimeout(entry.timer);
    entry.answered.open();
    this.publish(entry, []);
  }

  /** Forgets every name, and tells nobody. */
  clear(): void {
    for (const { timer } of this.entries.values()) clearTimeout(timer);
    for (const held of [this.entries, this.firstTries, this.refreshes]) held.clear();
  }

  /** Settles once `name`, or else every name now in use, has had its first answer, good or bad. */
  async answered(name?: string): Promise<void> {
    if (name !== undefined) return this.entries.get(name)?.answered.opened;
    for (const { answered } of [...this.entries.values()]) await answered.opened;
  }

  /** Forbidden ones too. */
  addressesOf(name: string): readonly string[] {
    return this.entries.get(name)?.found ?? [];
  }

  /** Those that traffic may go to, best first. */
  allowedAddressesOf(name: string): readonly string[] {
    return this.entries.get(name)?.addresses ?? [];
  }

  isUnresolved(name: string): boolean {
    return this.entries.get(name)?.addresses.length === 0;
  }

  *table(): Generator<TableChange> {
    for (const { name, addresses } of this.entries.values()) {
      if (addresses.length > 0) yield { op: "resolve", name, addresses };
    }
  }

  private pump(): void {
    for (const queue of [this.firstTries, this.refreshes]) {
      for (const entry of queue) {
        if (this.running >= CONCURRENCY) return;
        queue.delete(entry);
        void this.resolve(entry);
      }
    }
  }

  private async resolve(entry: ResolvedName): Promise<void> {
    this.running++;
    const answer = await this.lookup(entry.name).catch((error: unknown) => codeOf(error) ?? "unknown");
    this.running--;
    if (this.entries.get(entry.name) === entry) this.onAnswer(entry, answer);
    this.pump();
  }

  private onAnswer(entry: ResolvedName, answer: string[] | string): void {
    const failure = typeof answer === "string" ? answer : null;
    if (failure && failure !== entry.failure) this.unresolved.warn({ name: entry.name, cause: failure });
    const isNewFailure = failure !== entry.failure;
    entry.failure = failure;
    // Only an answer that the name does not exist takes its addresses away; a resolver in trouble says nothing of it.
    if (typeof answer !== "string") this.publish(entry, [...new Set(answer)]);
    else if (failure === "ENOTFOUND") this.publish(entry, []);
    entry.answered.open();
    const pause = entry.addresses.length === 0 && isNewFailure ? Math.min(RETRY_MS, this.refreshMs) : this.refreshMs;
    entry.timer = setTimeout(() => {
      this.refreshes.add(entry);
      this.pump();
    }, pause).unref();
  }

  private publish(entry: ResolvedName, found: string[]): void {
    const addresses = found.filter((address) => !this.isForbidden(address));
    const isChange = !sameAddresses(addresses, entry.addresses);
    if (addresses.length < found.length && (isChange || !sameAddresses(found, entry.found))) {
      this.forbidden.warn({ name: entry.name, addresses: found.filter(this.isForbidden) });
    }
    entry.found = found;
    if (!isChange) return;
    entry.addresses = addresses;
    this.onChange({ op: "resolve", name: entry.name, addresses });
  }
}

/** Resolvers shuffle their answers, which is no change. */
function sameAddresses(a: string[], b: string[]): boolean {
  return a.length === b.length && a.every((one) => b.includes(one));
}
