import type { BackendTls } from "../../../config/tls-settings.js";
import { BoundedWarning, type Log } from "../../../base/log.js";
import { IDLE_PERIOD_MS, repeat } from "../../../base/repeat.js";
import { isName } from "../../../registry/hosts.js";
import { sameEndpoint } from "../../../registry/equality.js";
import { type EndpointSpec, formatAddress, isUnixSocket, type TableChange } from "../../../routing/changes.js";
import { TlsDialler } from "../../../transport/portable/tls-dialler.js";
import type { MasterTask, MasterParts } from "../parts.js";
import { probe, type CheckResult } from "./probe.js";

const TICK_MS = 50;
/** Checks that are this far apart can wait for a slow tick. */
const SPARSE_CHECKS_MS = 5000;
/** With more addresses than these allow, a round takes longer than the interval. */
const MAX_PER_TICK = 25;
const MAX_AT_ONCE = 256;
/** How many down addresses are saved for the next master, and how soon after a change. */
const MAX_SAVED = 10_000;
const SAVE_MS = 500;

interface CheckedAddress {
  readonly address: string;
  /** The routes that use this address, each with its endpoint's details. */
  readonly routes: Map<string, EndpointSpec>;
  /** The route whose host and endpoint details the checks use. */
  route: string;
  /** Consecutive results that disagree with the address's current state. */
  streak: number;
  /** The check in flight. The result of any other belongs to an earlier registration, and is ignored. */
  check: Promise<CheckResult> | null;
}

/** Runs active health checks on each address in turn, and tells the workers which are down. */
export class HealthChecks implements MasterTask {
  /** Null while checks are off. */
  private targets: Map<string, CheckedAddress> | null = null;
  private round: Iterator<CheckedAddress, undefined> | null = null;
  /** Checks that have fallen due, and fractions of one. */
  private checksDue = 0;
  private running = 0;
  private isStopped = false;
  private tickedAt = 0;
  private stopTicking = (): void => {};
  private saveTimer: NodeJS.Timeout | undefined;
  private tls: { settings: BackendTls; dialler: TlsDialler } | null = null;
  private readonly wentDown: BoundedWarning;
  private readonly cameUp: BoundedWarning;
  private readonly unable: BoundedWarning;

  constructor(private readonly parts: MasterParts) {
    const { table, log } = parts;
    this.wentDown = new BoundedWarning(log, "an endpoint failed its health checks");
    this.cameUp = new BoundedWarning(
      { ...log, warn: (...line: Parameters<Log["info"]>) => log.info(...line) },
      "an endpoint passes its health checks again",
    );
    this.unable = new BoundedWarning(log, "cannot run a health check; the fault is the router's");
    table.changeListeners.push((change) => this.onChange(change));
    table.extraSources.push(() => Array.from(table.down, (address) => ({ op: "health", address, isDown: true })));
    table.registry.annotations.push((_route, address) => (table.isDown(address) ? { down: true } : undefined));
  }

  start(): void {
    this.tick();
    this.stopTicking = repeat(
      () => this.period,
      () => this.tick(),
    );
    for (const address of this.parts.masterState.down ?? []) {
      if (this.targets?.has(address)) this.setDown(address, true);
    }
    this.parts.masterState.down = [...this.parts.table.down];
  }

  stop(): void {
    this.stopTicking();
    if (this.saveTimer) this.saveDown();
    this.isStopped = true;
    this.targets = null;
  }

  private get period(): number {
    const gap = this.parts.settings().healthChecks.interval / Math.max(this.targets?.size ?? 0, 1);
    return gap === 0 || gap >= SPARSE_CHECKS_MS ? IDLE_PERIOD_MS : TICK_MS;
  }

  private tick(): void {
    const { interval } = this.parts.settings().healthChecks;
    const now = performance.now();
    if (interval === 0) this.turnOff();
    else if (this.targets) this.runDue(this.targets, (now - this.tickedAt) / interval);
    else this.turnOn();
    this.tickedAt = now;
  }

  private turnOn(): void {
    this.targets = new Map();
    for (const change of this.parts.table.registry.table()) this.onChange(change);
  }

  private turnOff(): void {
    this.targets = this.round = null;
    for (const address of this.parts.table.down) this.setDown(address, false);
  }

  private runDue(targets: Map<string, CheckedAddress>, rounds: number): void {
    this.checksDue = Math.min(this.checksDue + targets.size * rounds, targets.size, MAX_PER_TICK);
    for (; this.checksDue >= 1 && this.running < MAX_AT_ONCE; this.checksDue--) {
      const target = this.round?.next().value ?? (this.round = targets.values()).next().value;
      if (target && !target.check) void this.check(target);
    }
  }

  private onChange(change: TableChange): void {
    if (!this.targets) return;
    if (change.op === "put") this.onPut(this.targets, change.routes, change.endpoint);
    else if (change.op === "remove") this.onRemove(this.targets, change.routes, change.address);
  }

  private onPut(targets: Map<string, CheckedAddress>, routes: string[], endpoint: EndpointSpec): void {
    const address = formatAddress(endpoint.host, endpoint.port);
    let target = targets.get(address);
    if (!target) targets.set(address, (target = { address, routes: new Map(), route: "", streak: 0, check: null }));
    const former = target.routes.get(target.route);
    for (const route of routes) target.routes.set(route, endpoint);
    if (former && sameEndpoint(former, endpoint)) return;
    target.route = routes.find((route) => !route.startsWith("*")) ?? routes[0];
    if (former) this.startAfresh(target);
  }

  private onRemove(targets: Map<string, CheckedAddress>, routes: string[], address: string): void {
    const target = targets.get(address);
    const former = target?.routes.get(target.route);
    if (!target || !former) return;
    for (const route of routes) target.routes.delete(route);
    if (target.routes.has(target.route)) return;
    const nextRoute = target.routes.entries().next().value;
    if (nextRoute) target.route = nextRoute[0];
    else targets.delete(address);
    if (!nextRoute || !sameEndpoint(nextRoute[1], former)) this.startAfresh(target);
  }

  private startAfresh(target: CheckedAddress): void {
    target.streak = 0;
    target.check = null;
    // Deferred, so that it does not split a batch of changes that workers must apply together.
    if (this.parts.table.isDown(target.address)) queueMicrotask(() => this.setDown(target.address, false));
  }

  private async check(target: CheckedAddress): Promise<void> {
    const { table } = this.parts;
    const { healthChecks, proxy } = this.parts.settings();
    const { path, timeout } = healthChecks;
    const endpoint = target.routes.get(target.route) as EndpointSpec;
    const ips = isName(endpoint.host) ? table.names.allowedAddressesOf(endpoint.host) : [endpoint.host];
    if (ips.length === 0) return;
    const get = path === null ? null : { host: this.hostFor(target), path };
    const check = probe({ endpoint, ips, sourceAddresses: proxy.sourceAddresses, tls: this.dialler(), get, timeout });
    target.check = check;
    this.running++;
    const result = await check;
    this.running--;
    if (target.check !== check || this.targets?.get(target.address) !== target) return;
    target.check = null;
    this.applyResult(target, result);
  }

  private applyResult(target: CheckedAddress, result: CheckResult): void {
    const { table, occurrences } = this.parts;
    const { failures, successes } = this.parts.settings().healthChecks;
    const { address, route } = target;
    if (result.is === "unknown") return this.unable.warn({ address, cause: result.cause });
    const hasFailed = result.is === "fail";
    if (hasFailed) occurrences.add("check_failed");
    target.streak = hasFailed === table.isDown(address) ? 0 : target.streak + 1;
    if (target.streak < (hasFailed ? failures : successes)) return;
    target.streak = 0;
    this.setDown(address, hasFailed, hasFailed ? result.cause : "");
    if (!hasFailed) return this.cameUp.warn({ address, route });
    occurrences.add("endpoint_down");
    this.wentDown.warn({ address, route, cause: result.cause });
  }

  private setDown(address: string, isDown: boolean, cause = ""): void {
    const { table, workers } = this.parts;
    if (this.isStopped) return;
    if (isDown) table.down.add(address);
    else table.down.delete(address);
    if (isDown) workers.requests.endpoints.onDown(address, cause);
    else workers.requests.endpoints.onUp(address);
    table.announce({ op: "health", address, isDown });
    this.saveTimer ??= setTimeout(() => this.saveDown(), SAVE_MS).unref();
  }

  private saveDown(): void {
    const { table, masterState } = this.parts;
    clearTimeout(this.saveTimer);
    this.saveTimer = undefined;
    masterState.down = [...table.down].slice(0, MAX_SAVED);
    void this.parts.saveState();
  }

  /** The `Host` that the app would get in a real request for the route. */
  private hostFor({ route, address }: CheckedAddress): string {
    const host = this.parts.table.registry.routes.get(route)?.options.rules?.host ?? route.split("/")[0];
    if (host === "*") return isUnixSocket(address) ? "localhost" : address;
    return host.replace(/^\*/, "health-check");
  }

  private dialler(): TlsDialler {
    const settings = this.parts.masterState.tls.backend;
    if (this.tls?.settings !== settings) this.tls = { settings, dialler: new TlsDialler(settings) };
    return this.tls.dialler;
  }
}
