import { join } from "node:path";
import type { Authority } from "../../../certificates/acme/job.js";
import { loadAuthorities } from "../../../certificates/certificate.js";
import { Ledger } from "../../../certificates/orders/ledger.js";
import { loadDomainOf } from "../../../certificates/orders/names.js";
import { NO_PEERS, type Peers } from "../../../certificates/orders/peers.js";
import type { Issuer } from "../../../certificates/orders/placing.js";
import { Scheduler } from "../../../certificates/orders/scheduler.js";
import type { OrderStatus } from "../../../certificates/orders/status.js";
import type { SharedState } from "../../../registry/shared/shared-state.js";
import type { MasterParts, MasterTask } from "../parts.js";
import { AcmeProcess } from "./acme-process.js";
import { clusterPeers } from "./cluster-peers.js";
import { RoutedNames } from "./routed-names.js";

interface Running {
  scheduler: Scheduler;
  names: RoutedNames;
  process: AcmeProcess;
}

/** Orders and renews certificates for the names in the route table. Without `acme.email` it does nothing. */
export class Orders implements MasterTask {
  private ledger: Ledger | null = null;
  private running: Running | null = null;
  private isInCharge = false;

  /** @param shared Null for a router that stands alone. */
  constructor(
    private readonly parts: MasterParts,
    private readonly shared: Promise<SharedState> | null,
    private readonly arePortsOpen: () => boolean,
  ) {}

  start(): void {
    this.isInCharge = true;
    this.onReload();
  }

  /** What was issued is in the store when this returns, so no worker listens without it. */
  onReload(): void {
    const { parts, running } = this;
    if (!this.isInCharge) return;
    if (running) {
      running.scheduler.onReload();
      void running.names.configure();
    }
    const { acme, tls, stateDir } = parts.settings();
    if (this.ledger || acme.email === null || !tls) return;
    const peers = this.shared ? clusterPeers(this.shared, parts.challenges) : NO_PEERS;
    const folder = join(stateDir, "acme");
    this.ledger = new Ledger({ folder, store: parts.certificates, peers, log: parts.log, now: Date.now });
    this.ledger.open((name) => this.running?.scheduler.review(name));
    void this.run(this.ledger, peers);
  }

  onPortsOpen(): void {
    this.running?.scheduler.review();
  }

  list(): OrderStatus[] {
    return this.running?.scheduler.list() ?? [];
  }

  /** Settles when the next master can take up each order from the disk. */
  async handOver(): Promise<void> {
    this.isInCharge = false;
    this.running?.names.stop();
    await this.running?.scheduler.stop();
  }

  stop(): void {
    this.ledger?.close();
    void this.running?.process.stop();
  }

  private async run(ledger: Ledger, peers: Peers): Promise<void> {
    const domainOf = await loadDomainOf();
    if (!this.isInCharge) return;
    const { certificates: store, challenges, table, log } = this.parts;
    const process = new AcmeProcess({ log });
    const scheduler: Scheduler = new Scheduler({
      ledger,
      issuer: this.issuer(process),
      peers,
      store,
      challenges,
      log,
      domainOf,
      now: Date.now,
      arePortsOpen: this.arePortsOpen,
      settings: () => this.parts.settings(),
      confirm: (name) => names.confirm(name),
      setAwaited: (name, isAwaited) => challenges.setAwaited(name, isAwaited),
    });
    const names = new RoutedNames({
      routes: table.registry.routes,
      log,
      acme: () => this.parts.settings().acme,
      hasCertificate: (name) => ledger.certificates.has(name),
      coveredByFile: (name) => store.coveredByFile(name),
      want: (name, app) => scheduler.want(name, app),
      unwant: (name) => scheduler.unwant(name),
      onWalked: () => ledger.prune((name) => names.has(name)),
    });
    this.running = { scheduler, names, process };
    table.changeListeners.push((change) => names.onChange(change));
    store.onChange((changed) => {
      for (const name of changed) {
        names.onCertificate(name);
        scheduler.review(name);
      }
    });
    await names.configure();
  }

  private issuer(process: AcmeProcess): Issuer {
    const authorityAt = (directory: string): Authority => {
      const { acme } = this.parts.settings();
      const isFirst = directory === acme.directory;
      return {
        directory,
        ca: acme.ca && loadAuthorities(acme.ca, "acme.ca"),
        email: acme.email ?? "",
        profile: isFirst ? acme.profile : null,
        eab: isFirst ? acme.eab : acme.fallbackEab,
      };
    };
    return {
      order: async ({ directory, ...job }, host, signal) => {
        const { dnsHook } = this.parts.settings().acme;
        return process.order({ ...job, authority: authorityAt(directory), dnsHook }, host, signal);
      },
      renewalInfo: async (directory, chain) => process.renewalInfo(authorityAt(directory), chain),
    };
  }
}
