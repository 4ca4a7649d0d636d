import type { Settings } from "../config/router-settings.js";
import { uriOf } from "../registry/announcement.js";
import { Registry } from "../registry/registry.js";
import { type EndpointSpec, formatAddress, type TableChange } from "../routing/changes.js";
import { AddedRoutes, staticAnnouncement } from "./added-routes.js";
import { Journal } from "./journal.js";
import { BoundedWarning, type Log } from "./log.js";
import { Names } from "./names.js";

/** Routes in one message to a worker, which serves nothing while it applies them. */
const BATCH_ROUTES = 500;

/** The registry, joined to the disk, the resolver and the workers. */
export class Table {
  readonly registry: Registry;
  readonly names: Names;
  readonly added: AddedRoutes;
  private readonly journal: Journal;
  private readonly evicted: BoundedWarning;
  private changes: TableChange[] = [];
  private scheduled = false;
  private loading = true;

  constructor(
    private readonly settings: Settings,
    private readonly log: Log,
    private readonly publish: (changes: TableChange[]) => void,
  ) {
    this.names = new Names(settings.dnsRefresh, (change) => this.onChange(change), log);
    this.registry = new Registry(settings.routeTtl, {
      change: (change) => this.onChange(change),
      fact: (fact) => {
        this.journal.record(fact);
        this.schedule();
      },
      name: (name, used) => (used ? this.names.use(name) : this.names.drop(name)),
    });
    this.evicted = new BoundedWarning(log, "removed a TLS endpoint that failed");
    this.added = new AddedRoutes(settings.stateDir);
    this.journal = new Journal(settings.stateDir, this.registry, log);
  }

  /** Call it before there are workers. With `resume`, takes over the routes that the last master had been told of. */
  async load(resume: boolean): Promise<void> {
    const now = performance.now();
    for (const { uri, targets, balancing } of this.settings.routes) {
      for (const target of targets) this.registry.register("config", staticAnnouncement(uriOf(uri), target), now);
      this.registry.fixBalancing(uri, balancing);
    }
    this.added.load(this.log);
    for (const announcement of this.added.all) this.registry.register("added", announcement, now);
    await (resume ? this.journal.resume((fact) => this.registry.restore(fact, now)) : this.journal.reset());
    this.loading = false;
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

function* inBatches(changes: Iterable<TableChange>): Generator<TableChange[]> {
  let batch: TableChange[] = [];
  let routes = 0;
  for (const change of changes) {
    batch.push(change);
    routes += "routes" in change ? change.routes.length : 1;
    if (routes < BATCH_ROUTES) continue;
    yield batch;
    batch = [];
    routes = 0;
  }
  if (batch.length > 0) yield batch;
}
