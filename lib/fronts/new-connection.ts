import { Client } from "../exchange/header-rules.js";
import { TOKEN } from "../http1/grammar.js";
import { clock } from "../transport/clock.js";
import { UNWATCHED } from "../transport/deadlines.js";
import { DeafHandler, type Link } from "../transport/transport.js";
import type { ClientConnection, FrontDoor } from "./front-door.js";
import { Http1Front } from "./http1-front.js";

const TLS_HANDSHAKE = 0x16;
/** Long enough for a handshake from the far side of the world. */
const DRAIN_GRACE_MS = 1000;

/** A client connection until its first bytes show which front it is for. */
export class NewConnection extends DeafHandler implements ClientConnection {
  deadline: number;
  watchSlot = UNWATCHED;
  private readonly client: Client;
  private awaitsHandshake: boolean;

  constructor(
    private readonly door: FrontDoor,
    private readonly link: Link,
    address: string,
    port: number,
    scheme: Client["scheme"],
  ) {
    super();
    this.client = new Client(address, port, scheme, door.trustedProxies.includes(address));
    this.awaitsHandshake = scheme === "https";
    this.deadline = clock.now + door.proxy.settings.timeouts.requestHead;
    link.handler = this;
    door.connections.watch(this);
  }

  override onData(bytes: Buffer, start: number, end: number): void {
    if (!this.awaitsHandshake) return this.handOver().onData(bytes, start, end);
    this.awaitsHandshake = false;
    if (bytes[start] === TLS_HANDSHAKE) this.link.acceptTls(bytes, start, end);
    else if (TOKEN[bytes[start]] !== 0) this.handOver().refuse("plain_http_on_tls_port");
    else this.close();
  }

  private handOver(): Http1Front {
    this.door.connections.forget(this);
    return new Http1Front(this.door, this.link, this.client, this.deadline);
  }

  drain(): void {
    this.deadline = Math.min(this.deadline, clock.now + DRAIN_GRACE_MS);
  }

  /** Browsers open connections that they never use, and load balancers probe with them: neither is an error. */
  onDeadline(): void {
    this.close();
  }

  override onEnd(): void {
    this.close();
  }

  override onFault(): void {
    this.close();
  }

  override onException(error: unknown): void {
    this.door.proxy.reportException(error);
    this.close();
  }

  private close(): void {
    this.door.connections.forget(this);
    this.link.close();
  }
}
