import type { Failure } from "../exchange/failures.js";
import type { Endpoint } from "../routing/backend.js";
import { DeafHandler, TLS_FAILED, TLS_REFUSED, TLS_UNTRUSTED, TLS_WRONG_NAME } from "../transport/transport.js";
import type { Fault, Link, TlsTarget, Transport } from "../transport/transport.js";

/** These say nothing about the backend. */
const OWN_FAULTS = new Set(["EMFILE", "ENFILE", "ENOMEM", "ENOBUFS", "EADDRNOTAVAIL"]);

export const TLS_FAILURES = new Map<Fault, Failure>([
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
export class Dial extends DeafHandler {
  private readonly ips: readonly string[];
  private readonly first: number;
  private readonly tls: TlsTarget | null;
  private tries = 0;
  private link: Link | null = null;
  private refusal: NodeJS.Immediate | undefined;
  private backendFault: Fault | null = null;

  constructor(
    private readonly transport: Transport,
    private readonly endpoint: Endpoint,
    offersHttp2: boolean,
    private readonly caller: DialCaller,
  ) {
    super();
    this.ips = endpoint.backend.ips;
    this.first = endpoint.backend.preferredIp;
    const { tlsName: name, isUnverified } = endpoint;
    this.tls = name === null ? null : { name, offersHttp2, isUnverified };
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
    this.link = this.transport.connect(this.ips[this.current], this.endpoint.backend.port, this, this.tls);
  }

  override onConnect(): void {
    const link = this.link as Link;
    this.link = null;
    this.endpoint.backend.preferredIp = this.current;
    this.caller.onDialled(link, this.ips);
  }

  override onFault(fault: Fault): void {
    this.link = null;
    if (!OWN_FAULTS.has(fault) && !TLS_FAILURES.has(this.backendFault ?? "")) this.backendFault = fault;
    if (++this.tries < this.ips.length) return this.connect();
    if (this.backendFault === null) return this.caller.onDialFailed("out_of_sockets", fault);
    this.caller.onDialFailed(TLS_FAILURES.get(this.backendFault) ?? "connect_failed", this.backendFault);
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
