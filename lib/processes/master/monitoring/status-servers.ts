import { messageOf } from "../../../base/errors.js";
import { paced } from "../../../base/waiting.js";
import type { Dashboard } from "../../../observe/dashboard/dashboard.js";
import { BoundedWarning } from "../../../base/log.js";
import { createHealthServer, createStatusServer, type Health } from "../../../observe/status-server.js";
import { listRoutes } from "../../../registry/listing.js";
import type { Monitoring } from "./monitoring.js";
import type { MasterParts } from "../parts.js";
import type { Ports, PortsHost, StatusPortName } from "../ports.js";
import { readStatusIdentity } from "../settings/status-identity.js";

interface StatusParts extends MasterParts {
  monitoring: Monitoring;
  dashboard: Dashboard;
  ready: Promise<void>;
  health: () => Health;
}

type StatusServer = ReturnType<PortsHost["createServer"]>;

/** What answers on the status ports. */
export class StatusServers {
  private readonly full: BoundedWarning;

  constructor(private readonly parts: StatusParts) {
    this.full = new BoundedWarning(parts.log, "a status port is full");
  }

  create(name: StatusPortName): StatusServer {
    const server = this.serverFor(name);
    server.on("drop", () => this.full.warn({ listener: name, connections: server.maxConnections }));
    return server;
  }

  private serverFor(name: StatusPortName): StatusServer {
    const { inheritance, health, monitoring, dashboard } = this.parts;
    const identity = inheritance.statusIdentity;
    const checks = { health, hasHeardApps: () => this.hasHeardApps() };
    if (name === "status_tls" && identity) return createHealthServer(checks, identity);
    if (name === "status" && inheritance.settings.status.healthOnly) return createHealthServer(checks);
    return createStatusServer({
      ...checks,
      credentials: () => inheritance.settings.status,
      routes: () => this.listRoutes(),
      varz: () => monitoring.varz(),
      metrics: () => monitoring.metrics(),
      dashboard,
    });
  }

  /** Reads the certificate of `status.tls_port` again, and returns the warnings. */
  renewIdentity(ports: Ports): string[] {
    const { inheritance, log } = this.parts;
    try {
      inheritance.statusIdentity = readStatusIdentity(inheritance.settings.status);
    } catch (error) {
      const warning = `status.tls_port keeps its old certificate: ${messageOf(error).split("\n")[0]}`;
      log.warn(warning);
      return [warning];
    }
    if (inheritance.statusIdentity) {
      ports.setStatusIdentity(inheritance.statusIdentity);
      void this.parts.remember();
    }
    return [];
  }

  private hasHeardApps(): boolean {
    return !this.parts.inheritance.awaitsApps;
  }

  private async *listRoutes(): AsyncGenerator<string> {
    await this.parts.ready;
    yield* paced(listRoutes(this.parts.table.registry));
  }
}
