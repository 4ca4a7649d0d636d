import type { Exchange } from "../exchange/exchange.js";
import type { Failure } from "../exchange/failures.js";
import type { PendingUpstream } from "../exchange/sides.js";
import type { Endpoint } from "../routing/backend.js";
import { DeafHandler, type Fault, type Link } from "../transport/transport.js";
import { Http1Upstream } from "./http1-upstream.js";
import type { Pool } from "./pool.js";

/** These say nothing about the backend. */
const OWN_FAULTS = new Set(["EMFILE", "ENFILE", "ENOMEM", "ENOBUFS", "EADDRNOTAVAIL"]);

/** Connects to a backend, trying each of its addresses in turn. */
export class Dial extends DeafHandler implements PendingUpstream {
  readonly isReady = false;
  private readonly ips: readonly string[];
  private readonly first: number;
  private tries = 0;
  private link: Link | null = null;
  private refusal: NodeJS.Immediate | undefined;
  private backendFault: Fault | null = null;

  constructor(
    private readonly pool: Pool,
    private readonly endpoint: Endpoint,
    private readonly exchange: Exchange,
  ) {
    super();
    this.ips = endpoint.backend.ips;
    this.first = endpoint.backend.preferredIp;
    if (endpoint.spec.tls) this.refuse("backend_tls_unsupported");
    else if (this.ips.length === 0) this.refuse("name_unresolved");
    else this.connect();
  }

  private refuse(failure: Failure): void {
    this.refusal = setImmediate(() => {
      try {
        this.exchange.onUpstreamFailure(failure);
      } catch (error) {
        this.onException(error);
      }
    });
  }

  private get current(): number {
    return (this.first + this.tries) % this.ips.length;
  }

  private connect(): void {
    this.link = this.pool.proxy.transport.connect(this.ips[this.current], this.endpoint.backend.port, this);
  }

  override onConnect(): void {
    const { backend } = this.endpoint;
    const upstream = new Http1Upstream(this.pool, this.link as Link, backend, this.ips);
    this.link = null;
    backend.preferredIp = this.current;
    this.exchange.onUpstreamReady(upstream.serve(this.exchange, false));
  }

  override onFault(fault: Fault): void {
    this.link = null;
    if (!OWN_FAULTS.has(fault)) this.backendFault = fault;
    if (++this.tries < this.ips.length) return this.connect();
    this.exchange.onUpstreamFailure(
      this.backendFault ? "connect_failed" : "out_of_sockets",
      this.backendFault ?? fault,
    );
  }

  override onException(error: unknown): void {
    this.exchange.onException(error);
  }

  release(): void {
    clearImmediate(this.refusal);
    if (this.link === null) return;
    this.link.close();
    // This address may never answer, so the next request starts with another.
    this.endpoint.backend.preferredIp = this.current + 1;
  }
}
