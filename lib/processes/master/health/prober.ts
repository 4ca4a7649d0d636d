import type { BackendTls } from "../../../config/tls-settings.js";
import { isName } from "../../../registry/hosts.js";
import { type EndpointSpec, formatAddress, isUnixSocket } from "../../../routing/changes.js";
import { TlsDialler } from "../../../transport/portable/tls-dialler.js";
import type { MasterParts } from "../parts.js";
import { type CheckResult, probe } from "./probe.js";

/** Checks an endpoint as the requests for a route would reach it. */
export class Prober {
  private tls: { settings: BackendTls; dialler: TlsDialler } | null = null;

  constructor(private readonly parts: MasterParts) {}

  /** Null if its name has no address. Without a path, the check only connects. */
  check(route: string, endpoint: EndpointSpec, path: string | null, timeout: number): Promise<CheckResult> | null {
    const ips = isName(endpoint.host) ? this.parts.table.names.allowedAddressesOf(endpoint.host) : [endpoint.host];
    if (ips.length === 0) return null;
    const { sourceAddresses } = this.parts.settings().proxy;
    const get = path === null ? null : { host: this.hostFor(route, endpoint), path };
    return probe({ endpoint, ips, sourceAddresses, tls: this.dialler(), get, timeout });
  }

  /** The `Host` that the app would get in a real request for the route. */
  private hostFor(route: string, endpoint: EndpointSpec): string {
    const host = this.parts.table.registry.routes.find(route)?.options.rules?.host ?? route.split("/")[0];
    if (host === "*") return isUnixSocket(endpoint.host) ? "localhost" : formatAddress(endpoint.host, endpoint.port);
    return host.replace(/^\*/, "health-check");
  }

  private dialler(): TlsDialler {
    const settings = this.parts.masterState.tls.backend;
    if (this.tls?.settings !== settings) this.tls = { settings, dialler: new TlsDialler(settings) };
    return this.tls.dialler;
  }
}
