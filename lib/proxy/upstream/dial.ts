import type { Failure } from "../failures.js";
import type { Proxy } from "../proxy.js";
import type { Endpoint } from "../../routing/backend.js";
import type { TlsFailure } from "../../transport/tls-failure.js";
import { NoopHandler, TLS_FAILED, TLS_REFUSED, TLS_UNTRUSTED, TLS_WRONG_NAME } from "../../transport/transport.js";
import type { Fault, Link, TlsTarget } from "../../transport/transport.js";
import { isOutOfPorts, isOwnFault, mayLackFamily, sourcesFor } from "./sources.js";

const TLS_FAILURES = new Map<Fault, Failure>([
  [TLS_FAILED, "backend_handshake_failed"],
  [TLS_UNTRUSTED, "backend_untrusted"],
  [TLS_WRONG_NAME, "backend_name_mismatch"],
  [TLS_REFUSED, "backend_refused_certificate"],
]);

export interface DialCaller {
  /** `ips` is what the backend's name stood for. */
  onDialled(link: Link, ips: readonly string[]): void;
  onDialFailed(failure: Failure, detail: string): void;
  onException(error: unknown): void;
}

/** Connects to an endpoint, trying each of its addresses in turn. The caller hears later, unless it cancels. */
export class Dial extends NoopHandler {
  private readonly ips: readonly string[];
  private readonly first: number;
  private readonly tls: TlsTarget | null;
  private tries = 0;
  private link: Link | null = null;
  private refusal: NodeJS.Immediate | undefined;
  private backendFault: Fault | null = null;
  private tlsFailure: TlsFailure | undefined;
  private ownFault: Fault | null = null;
  /** The source addresses that are yet to be tried for the current address. */
  private sources: string[] = [];

  constructor(
    private readonly proxy: Pick<Proxy, "transport" | "settings" | "warn">,
    private readonly endpoint: Endpoint,
    offersHttp2: boolean,
    private readonly caller: DialCaller,
  ) {
    super();
    this.ips = endpoint.backend.ips;
    this.first = endpoint.backend.preferredIp;
    const { tlsName: name, isUnverified, isRouteService } = endpoint;
    this.tls = name === null ? null : { name, offersHttp2, isUnverified, isRouteService };
    if (this.ips.length > 0) this.connect();
    else this.refusal = setImmediate(() => this.refuse());
  }

  private refuse(): void {
    try {
      this.caller.onDialFailed("name_unresolved", "");
    } catch (error) {
      this.onException(error);
    }
  }

  private get current(): number {
    return (this.first + this.tries) % this.ips.length;
  }

  private connect(): void {
    const sources = sourcesFor(this.ips[this.current], this.proxy.settings.sourceAddresses);
    if (sources.length > 0) {
      const { backend } = this.endpoint;
      const turn = backend.nextSource % sources.length;
      backend.nextSource = turn + 1;
      this.sources = [...sources.slice(turn), ...sources.slice(0, turn)];
    } else this.sources.length = 0;
    this.connectFromNextSource();
  }

  private connectFromNextSource(): void {
    const { port } = this.endpoint.backend;
    this.link = this.proxy.transport.connect(this.ips[this.current], port, this, this.tls, this.sources.shift());
  }

  override onConnect(): void {
    const link = this.link as Link;
    this.link = null;
    this.endpoint.backend.preferredIp = this.current;
    this.endpoint.backend.refusingSince = null;
    this.caller.onDialled(link, this.ips);
  }

  override onFault(fault: Fault, tls?: TlsFailure): void {
    this.link = null;
    if (isOutOfPorts(fault) && this.sources.length > 0) return this.connectFromNextSource();
    if (!isOwnFault(fault)) {
      if (!TLS_FAILURES.has(this.backendFault ?? "")) [this.backendFault, this.tlsFailure] = [fault, tls];
    } else if (!mayLackFamily(fault, this.ips[this.current])) this.ownFault = fault;
    if (++this.tries < this.ips.length) return this.connect();
    // The app may be listening at the very address that could not be tried.
    if (this.ownFault !== null || this.backendFault === null) return this.failForWant(this.ownFault ?? fault);
    const failure = TLS_FAILURES.get(this.backendFault) ?? "connect_failed";
    this.caller.onDialFailed(failure, this.tlsFailure?.message ?? this.backendFault);
  }

  private failForWant(cause: Fault): void {
    const lack = isOutOfPorts(cause) ? "local ports" : "descriptors or memory";
    this.proxy.warn(`the router is out of ${lack}`, { address: this.endpoint.backend.address, cause });
    this.caller.onDialFailed("out_of_sockets", cause);
  }

  override onException(error: unknown): void {
    this.caller.onException(error);
  }

  cancel(): void {
    clearImmediate(this.refusal);
    if (this.link === null) return;
    this.link.close();
    this.link = null;
    // This address may never answer, so the next request starts with another.
    this.endpoint.backend.preferredIp = this.current + 1;
  }
}
