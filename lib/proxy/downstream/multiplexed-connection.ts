import type { Failure } from "../failures.js";
import type { Client } from "../client.js";
import { clock } from "../../base/clock.js";
import { UNWATCHED } from "../../base/deadlines.js";
import { LinkDuplex, type DuplexOwner } from "../../transport/link-duplex.js";
import { STALLED, type Fault, type Link } from "../../transport/transport.js";
import {
  type ClientConnection,
  type ClientConnections,
  type Idleness,
  OVER_LIMIT_TIMEOUT_MS,
} from "./client-connections.js";

/** The allowance of frames that do no work fills up again in this time. */
const REFILL_MS = 10_000;
/** How many full allowances work can save up, since acknowledgements come late and together. */
const MAX_SAVINGS = 10;
const UPLOAD_BYTES_PER_FRAME = 1024;

export interface OpenStream {
  onClosed(failure: Failure, detail: string): void;
}

/** What HTTP/2 and SPDY connections share: their streams, their deadlines, and a guard against floods. */
export abstract class MultiplexedConnection implements ClientConnection, DuplexOwner {
  watchSlot = UNWATCHED;
  idleSince = clock.now;
  /** What the protocol's engine takes for its socket. Give it the connection's first bytes with `onData`. */
  readonly socket: LinkDuplex;
  protected readonly streams = new Set<OpenStream>();
  protected isClosed = false;
  private hasServed = false;
  private readonly fullAllowance: number;
  private allowance: number;
  private refilledAt = clock.now;

  constructor(
    readonly clients: ClientConnections,
    protected readonly link: Link,
    readonly client: Client,
    public deadline: number,
  ) {
    const { limits } = clients.proxy.settings;
    this.allowance = this.fullAllowance = limits.controlFrames + limits.streams;
    this.socket = new LinkDuplex(link, this);
    this.socket.on("error", () => {}).on("close", () => this.close("client_closed"));
    clients.open.watch(this);
  }

  abstract screen(bytes: Buffer): number;
  /** Tells the client to start no more streams, and closes after the last. */
  abstract drain(): void;
  /** Says goodbye if the protocol has a way to, and ends the engine. */
  protected abstract closeEngine(): void;

  add(stream: OpenStream): void {
    this.streams.add(stream);
    this.updateDeadline();
  }

  remove(stream: OpenStream): void {
    if (!this.streams.delete(stream)) return;
    this.hasServed = true;
    this.idleSince = clock.now;
    this.updateDeadline();
    if (this.client.isOverLimit) this.drain();
  }

  get idleness(): Idleness | null {
    if (this.streams.size > 0) return null;
    return this.hasServed ? "between requests" : "before a request";
  }

  shed(): void {
    // After the engine's last frames, and before the socket would linger.
    this.close("client_closed", "", () => this.link.close());
  }

  protected updateDeadline(): void {
    const timeout = this.client.isOverLimit ? OVER_LIMIT_TIMEOUT_MS : this.clients.proxy.settings.timeouts.clientIdle;
    this.deadline = this.streams.size > 0 ? Infinity : clock.now + timeout;
  }

  /** Charges for a frame that costs the router something and does no work. Returns whether it is within the limit. */
  protected spend(): boolean {
    const refill = ((clock.now - this.refilledAt) / REFILL_MS) * this.fullAllowance;
    this.refilledAt = clock.now;
    this.allowance = Math.max(this.allowance, Math.min(this.allowance + refill, this.fullAllowance));
    return --this.allowance >= 0;
  }

  /** Work earns frames back: a busy gRPC client pings once a round trip, and every download is acknowledged. */
  earn(frames: number): void {
    this.allowance = Math.min(this.allowance + frames, this.fullAllowance * MAX_SAVINGS);
  }

  /** By its bytes, or a trickle of tiny frames would pay for any flood. */
  protected earnByUpload(length: number): void {
    this.earn(length / UPLOAD_BYTES_PER_FRAME);
  }

  onLinkLost(fault: Fault | null): void {
    if (fault === null) this.close("client_closed");
    else this.close(fault === STALLED ? "client_not_reading" : "client_reset", fault);
  }

  onDeadline(): void {
    this.close("client_closed");
  }

  onException(error: unknown): void {
    this.clients.proxy.reportException(error);
    this.close("internal_error");
  }

  /** Ends the connection. `failure` is what its exchanges are logged with. */
  protected close(failure: Failure, detail = "", atLast?: () => void): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.clients.leave(this, this.client);
    try {
      for (const stream of this.streams) stream.onClosed(failure, detail);
      this.closeEngine();
    } finally {
      // The engine has this long to write its last frames.
      setImmediate(() => {
        atLast?.();
        this.socket.destroy();
      });
    }
  }

  /** A reset has no room to say why. */
  protected warnOfStreamLimit(): void {
    this.clients.proxy.warn("refused a stream at a limit", { limit: "limits.streams", client: this.client.address });
  }

  /** Ends a connection that has passed a limit, and says so in the router's log. */
  protected closeAtLimit(limit: string): void {
    this.clients.proxy.warn("closed a connection that passed a limit", { limit, client: this.client.address });
    this.close("connection_limit", limit);
  }
}
