import type { Settings, StaticRoute } from "../config/router-settings.js";
import type { BoundAddress } from "../ipc/control-messages.js";
import { staticAnnouncement, uriOf } from "../registry/announcement.js";
import { inBatches } from "../registry/batches.js";
import { isName } from "../registry/hosts.js";
import { Registry } from "../registry/registry.js";
import { Vacancies } from "../registry/vacancies.js";
import { type EndpointSpec, formatAddress, type TableChange } from "../routing/changes.js";
import { AddedRoutes } from "./added-routes.js";
import { Journal } from "./journal.js";
import { BoundedWarning, type Log } from "./log.js";
import { Names } from "./names.js";

const VACANCY_TICK_MS = 100;

/** The registry, joined to the disk, the resolver and the workers. */
export class Table {
  readonly registry: Registry;
  readonly names: Names;
  readonly added: AddedRoutes;
  private readonly journal: Journal;
  private readonly evicted: BoundedWarning;
  private readonly vacancies = new Vacancies((change) => this.onChange(change));
  private statusPorts: BoundAddress[] = [];
  private configured: StaticRoute[] = [];
  private changes: TableChange[] = [];
  private scheduled = false;
  private loading = true;

  constructor(
    private readonly settings: Settings,
    private readonly log: Log,
    private readonly publish: (changes: TableChange[]) => void,
  ) {
    this.names = new Names(settings.dnsRefresh, (change) => this.onChange(change), log);
    this.registry = new Registry(
      settings.routeTtl,
      {
        change: (change) => this.onChange(change),
        fact: (fact) => {
          this.journal.record(fact);
          this.schedule();
        },
        name: (name, used) => (used ? this.names.use(name) : this.names.drop(name)),
        route: (key, exists) => {
          if (exists) this.vacancies.fill(key);
          else if (!this.loading) this.vacancies.open(key, performance.now());
        },
      },
      settings.zone,
    );
    this.evicted = new BoundedWarning(log, "removed a TLS endpoint that failed");
    this.added = new AddedRoutes(settings.stateDir);
    this.journal = new Journal(settings.stateDir, this.registry, log);
  }

  /** No backend may be at one of these. Call it before `load`. */
  guardStatusPorts(addresses: BoundAddress[]): void {
    this.statusPorts = addresses;
  }

  /** Call it before there are workers. With `resume`, takes over the routes that the last master had been told of. */
  async load(resume: boolean): Promise<void> {
    const now = performance.now();
    this.apply(this.settings);
    this.added.load(this.log);
    for (const announcement of this.added.all) this.registry.register("added", announcement, now);
    await (resume ? this.journal.resume((fact) => this.registry.restore(fact, now)) : this.journal.reset());
    this.loading = false;
    setInterval(() => this.vacancies.expire(performance.now()), VACANCY_TICK_MS).unref();
  }

  /** Looks up the names of routes that `apply` is about to be given, so that they serve from their first request. */
  async lookAhead(routes: StaticRoute[]): Promise<void> {
    const hosts = new Set(routes.flatMap(({ targets }) => targets.map(({ host }) => host)));
    const names = [...hosts].filter(isName);
    for (const name of names) this.names.use(name);
    await Promise.all(names.map((name) => this.names.answered(name)));
  }

  /** Takes up the settings that a reload can change. */
  apply(settings: Settings): void {
    this.vacancies.duration = settings.emptyRouteTime;
    this.configure(settings.routes);
  }

  /** Replaces the routes of the configuration. New targets come before old ones go, so no route is ever empty. */
  configure(routes: StaticRoute[]): void {
    const { registry } = this;
    const now = performance.now();
    const wanted = new Map<string, Set<string>>();
    for (const { uri, targets, balancing, rules } of routes) {
      registry.fix(uri, { balancing, rules });
      for (const target of targets) registry.register("config", staticAnnouncement(uriOf(uri), target), now);
      wanted.set(uri, new Set(targets.map(({ host, port }) => formatAddress(host, port))));
    }
    for (const { uri, targets } of this.configured) {
      for (const address of targets.map(({ host, port }) => formatAddress(host, port))) {
        if (!wanted.get(uri)?.has(address)) registry.unregister("config", { routes: [uri], address });
      }
      if (!wanted.has(uri)) registry.fix(uri, {});
    }
    this.configured = routes;
  }

  evict(route: string, endpoint: EndpointSpec, cause: string): void {
    if (!this.registry.evict(route, endpoint)) return;
    const { host, port, tls } = endpoint;
    this.evicted.warn({ route, address: formatAddress(host, port), server_name: tls?.serverName, cause });
  }

  /** Passes on every change so far: to the disk first, so that the next master knows all that workers do. */
  flush(): void {
    const { changes } = this;
    this.changes = [];
    this.scheduled = false;
    this.journal.flush();
    for (const batch of inBatches(changes)) this.publish(batch);
  }

  /** All of it, for a new worker that is sent every change after this call. */
  *whole(): Generator<TableChange[]> {
    this.flush();
    yield* inBatches(this.registry.table());
    yield* inBatches(this.names.table());
    yield* inBatches(this.vacancies.table());
  }

  private onChange(change: TableChange): void {
    if (this.loading) return;
    this.changes.push(change);
    this.schedule();
  }

  private schedule(): void {
    if (this.scheduled) return;
    this.scheduled = true;
    setImmediate(() => this.flush());
  }
}
