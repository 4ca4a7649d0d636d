import { OperatorError } from "../../base/errors.js";
import { paced } from "../../base/waiting.js";
import { heartbeatInterval, type Settings } from "../../config/router-settings.js";
import type { ControlCalls, ControlRequest, ReloadReport, RouterStatus } from "../ipc/control-messages.js";
import type { ControlAnswer } from "../ipc/control-server.js";
import type { Log } from "../../base/log.js";
import { readAnnouncement, readRoute, readWithdrawal, staticAnnouncement } from "../../registry/announcement.js";
import { isName } from "../../registry/hosts.js";
import { listRoutes } from "../../registry/listing.js";
import { sameEndpoint } from "../../registry/equality.js";
import type { Source } from "../../registry/route.js";
import type { CertificateReport } from "./certificates/report.js";
import type { Drains } from "./draining/drains.js";
import { explain, troubledEndpoints } from "./diagnosis/explain.js";
import { deadPortError } from "./health/dead-port.js";
import type { Table } from "../../registry/table.js";
import { serveTail } from "./diagnosis/tail.js";
import type { Workers } from "./workers/workers.js";

const HELD_BY: Record<Exclude<Source, "added">, string> = {
  config: "It comes from the configuration or --route: remove it there.",
  lease: "It is held by `router2g register`: stop that command.",
  bus: "It is registered on the bus: stop or unregister the app.",
};

type CommandRequest<C extends keyof ControlCalls> = ControlCalls[C]["request"];
type CommandResult<C extends keyof ControlCalls> = Promise<ControlCalls[C]["result"]>;

/** What the commands that reach the control socket do. */
export class Commands {
  constructor(
    private readonly settings: Settings,
    private readonly table: Table,
    private readonly workers: Workers,
    private readonly router: {
      status(): RouterStatus;
      reload(): Promise<ReloadReport>;
      drains: Drains;
      certificates: CertificateReport;
    },
    private readonly log: Log,
  ) {}

  async answer(request: Exclude<ControlRequest, { command: "stop" }>): Promise<ControlAnswer> {
    switch (request.command) {
      case "status":
        await this.settle();
        return JSON.stringify(this.router.status());
      case "reload":
        return JSON.stringify(await this.router.reload());
      case "routes":
        return paced(listRoutes(this.table.registry));
      case "certs":
        // A certificate that is listed is also served.
        await this.settle();
        return paced(this.router.certificates.listing());
      case "explain": {
        await this.settle();
        const certificates = this.settings.tls === null ? null : this.router.certificates;
        return JSON.stringify(await explain(request.question, this.table, this.workers, certificates));
      }
      case "troubled":
        return JSON.stringify(troubledEndpoints(this.table, this.workers));
      case "failures":
        await this.settle();
        return JSON.stringify(this.workers.requests.failures(request.filter));
      case "tail":
        return (connection) => serveTail(connection, request, this.workers);
      case "route-add":
        return JSON.stringify(await this.addRoute(request));
      case "route-remove":
        return JSON.stringify(await this.removeRoute(request));
      case "register":
        return JSON.stringify(await this.register(request));
      case "unregister":
        this.table.registry.unregister("lease", readWithdrawal(request.announcement, this.settings.bus.maxNames));
        await this.settle();
        return "{}";
      case "drain":
        return JSON.stringify(await this.router.drains.drain(...routeAndAddress(request), request.over));
      case "drain-undo":
        return JSON.stringify(await this.router.drains.undo(...routeAndAddress(request)));
      case "rebalance":
        return JSON.stringify(await this.router.drains.rebalance(readRoute(request.uri, true), request.over));
      case "websockets":
        return JSON.stringify(await this.router.drains.count(request.route, request.addresses));
      case "requests":
        return JSON.stringify(await this.router.drains.countRequests(request.route, request.address));
      default:
        throw new OperatorError("the running router does not know this command\nRestart it on the current release.");
    }
  }

  private async addRoute({ uri, target, probe }: CommandRequest<"route-add">): CommandResult<"route-add"> {
    const { registry, added, names } = this.table;
    const announcement = staticAnnouncement(uri, target);
    const [route] = announcement.routes;
    const { address, endpoint } = announcement.registration;
    const isNew = await this.table.admit(endpoint, () => {
      const held = registry.routes.get(route)?.find(address, "added")?.registration.endpoint;
      if (held && sameEndpoint(held, endpoint)) return false;
      const others = added.all.filter((entry) => entry.routes[0] !== route || entry.registration.address !== address);
      added.save([...others, announcement]);
      registry.register("added", announcement, performance.now());
      this.log.info({ route, address }, "added a route");
      return true;
    });
    // The endpoint has been admitted, and of a name only the addresses that are not forbidden are tried.
    const ips = isName(endpoint.host) ? names.allowedAddressesOf(endpoint.host) : [endpoint.host];
    const [error] = await Promise.all([
      probe ? deadPortError(ips, endpoint.port, this.settings.proxy.sourceAddresses) : null,
      this.settle(),
    ]);
    let warning: string | undefined;
    if (names.isUnresolved(endpoint.host)) warning = `${endpoint.host} does not resolve; the router will keep trying`;
    else if (error) warning = `${address} takes no connections (${error}); requests to it will fail until it does`;
    return { route, address, added: isNew, warning };
  }

  private async removeRoute({ uri, target }: CommandRequest<"route-remove">): CommandResult<"route-remove"> {
    const { registry, added } = this.table;
    const route = readRoute(uri, true);
    const address = target && staticAnnouncement(uri, target).registration.address;
    const matching = added.all.filter(
      ({ routes, registration }) => routes[0] === route && (!address || registration.address === address),
    );
    if (matching.length === 0) throw this.nothingToRemove(route, address);
    added.save(added.all.filter((entry) => !matching.includes(entry)));
    const removed = matching.map(({ registration }) => registration.address);
    for (const address of removed) registry.unregister("added", { routes: [route], address });
    this.log.info({ route, addresses: removed }, "removed a route");
    await this.settle();
    return { route, removed };
  }

  private nothingToRemove(route: string, address: string | undefined): OperatorError {
    const what = address ? `${route} to ${address}` : route;
    const endpoints = [...(this.table.registry.routes.get(route)?.endpoints() ?? [])];
    const source = endpoints.find(({ registration }) => !address || registration.address === address)?.source;
    if (source === undefined || source === "added") {
      return new OperatorError(`there is no route ${what}\n\`router2g routes\` lists those that there are.`);
    }
    return new OperatorError(`the route ${what} was not made by \`route add\`\n${HELD_BY[source]}`);
  }

  private async register(request: CommandRequest<"register">): CommandResult<"register"> {
    const { routeTtl, bus } = this.settings;
    const announcement = readAnnouncement(request.announcement, bus.maxNames);
    const { endpoint, ttl: ownTtl } = announcement.registration;
    await this.table.admit(endpoint, () => this.table.registry.register("lease", announcement, performance.now()));
    await this.settle();
    const ttl = Math.min(ownTtl * 1000 || routeTtl, routeTtl);
    return { ttl_ms: ttl, heartbeat_ms: heartbeatInterval(ttl) };
  }

  /** Waits until the workers have applied every route change so far. */
  private async settle(): Promise<void> {
    this.table.flush();
    await this.workers.sync();
  }
}

function routeAndAddress({ uri, target }: CommandRequest<"drain-undo">): [route: string, address: string] {
  const { routes, registration } = staticAnnouncement(uri, target);
  return [routes[0], registration.address];
}
