import { Exchange } from "../exchange.js";
import type { Failure } from "../failures.js";
import type { Client } from "../client.js";
import { serve } from "../serve.js";
import { LinkSide } from "../link-side.js";
import type { Downstream, OutgoingHead } from "../sides.js";
import type { FieldLines } from "../../protocols/http/fields.js";
import { BodyLength, hasContent, logsInConnection, type RequestHead } from "../../protocols/http/message.js";
import { Step } from "../../protocols/http1/parser.js";
import { RequestParser, UNREAD_REQUEST } from "../../protocols/http1/request-parser.js";
import { withSlot } from "../limits/limiter.js";
import { clock } from "../../base/clock.js";
import { UNWATCHED } from "../../base/deadlines.js";
import { TICK_MS } from "../../base/ticks.js";
import {
  STALLED,
  USUAL_READ,
  type Fault,
  type Link,
  type LinkHandler,
  type TunnelSide,
} from "../../transport/transport.js";
import type { TunnelLabel } from "../../transport/tunnels.js";
import { PrivateConnections } from "../upstream/private-connections.js";
import { DepartureProbe } from "./departure-probe.js";
import type { ClientConnection, DrainReason, ClientConnections, Idleness } from "./client-connections.js";

const enum State {
  Idle,
  ReadingHead,
  ReadingBody,
  /** The request is whole. What follows it is held until the response has gone. */
  Answering,
  Closed,
}

const NO_BYTES = Buffer.alloc(0);
/** Reading goes on while less than this is held, so that a client that leaves is noticed. */
const MAX_HELD = 16 * 1024;
/**
 * How long an idle connection outlives the start of a drain. A close can cross a request, while a response that says
 * `Connection: close` cannot; so an upgrade, which is in no hurry, waits for the next request of all but the quietest.
 */
const DRAIN_GRACE_MS: Record<DrainReason, number> = { stop: 250, upgrade: 10_000 };

/** A client connection that speaks HTTP/1.1 or 1.0, one exchange at a time. */
export class Http1Downstream extends LinkSide implements LinkHandler, Downstream, ClientConnection {
  watchSlot = UNWATCHED;
  readonly readSize = USUAL_READ;
  protected readonly parser: RequestParser;
  private state = State.ReadingHead;
  private exchange: Exchange | null = null;
  private request = UNREAD_REQUEST;
  /** When the last response ended, or the head that is being read began. */
  idleSince = clock.now;
  private held: Buffer | null = null;
  private keepsAlive = false;
  /** The client can tell the response's end only by the connection's. */
  private endsAtClose = false;
  private hasClientEnded = false;
  private isReading = false;
  /** Only while a client that has sent its FIN waits for a final head. */
  private probe: DepartureProbe | null = null;
  private hasSentHead = false;
  privateConnections: PrivateConnections | null = null;

  constructor(
    private readonly clients: ClientConnections,
    link: Link,
    private readonly client: Client,
    public deadline: number,
  ) {
    super(link);
    const { limits } = clients.proxy.settings;
    this.parser = new RequestParser(limits.requestHead, limits.requestFields);
    link.handler = this;
    clients.open.watch(this);
  }

  // From the link

  onData(bytes: Buffer, start: number, end: number): void {
    if (this.held !== null || this.state === State.Answering) return this.hold(bytes, start, end);
    this.read(bytes, start, end);
    if (this.state === State.ReadingBody) this.relayIfLong();
  }

  private read(bytes: Buffer, start: number, end: number): void {
    const { parser } = this;
    this.isReading = true;
    for (let step: Step | null = null; step !== Step.More && this.state < State.Answering; start = parser.at) {
      step = parser.next(bytes, start, end);
      if (step === Step.Head) this.beginExchange(parser.takeHead());
      else if (step === Step.Body) this.exchange?.requestBody.onData(bytes, parser.bodyStart, parser.at);
      else if (step === Step.End) this.endRequest();
      else if (step === Step.Failure) this.refuse(parser.failure);
    }
    this.isReading = false;
    if (this.state === State.Answering && start < end) this.hold(bytes, start, end);
    if (this.state === State.Idle && !parser.isBetweenMessages) {
      this.state = State.ReadingHead;
      this.idleSince = clock.now;
      this.deadline = clock.now + this.clients.proxy.settings.timeouts.requestHead;
    }
  }

  private hold(bytes: Buffer, start: number, end: number): void {
    this.held = Buffer.concat([this.held ?? NO_BYTES, bytes.subarray(start, end)]);
    if (this.held.length >= MAX_HELD) this.pause();
  }

  private beginExchange(request: RequestHead): void {
    const exchange = this.newExchange(request);
    if (logsInConnection(request)) this.privateConnections ??= new PrivateConnections(() => this.closeSoon());
    if (this.isBlocked) exchange.responseBody.onBlocked();
    serve(exchange);
  }

  private newExchange(request: RequestHead): Exchange {
    const startedAt = this.state === State.Idle ? clock.now : this.idleSince;
    this.state = State.ReadingBody;
    this.deadline = Infinity;
    this.request = request;
    // After a refused upgrade, what the client sent next may be frames and not a request.
    this.keepsAlive = request.keepAlive && request.upgrade === null;
    this.endsAtClose = this.hasSentHead = false;
    return (this.exchange = new Exchange(this.clients.proxy, this, this.client, request, startedAt));
  }

  private endRequest(): void {
    this.state = State.Answering;
    if (this.exchange === null) this.moveOn();
    else if (hasContent(this.request)) this.exchange.requestBody.onEnd(this.parser.trailers);
  }

  /** Answers with an error, if a response has not begun, and closes. */
  refuse(failure: Failure): void {
    (this.exchange ?? this.newExchange(this.parser.unread)).fail(failure);
  }

  protected relaySink(count: number): Link | null {
    return this.exchange?.requestBody.beginRelay(count) ?? null;
  }

  onRelayed(moved: number): void {
    this.noteRelayed(moved);
    this.exchange?.requestBody.onRelayed(moved);
  }

  onEnd(): void {
    this.hasClientEnded = true;
    if (this.state !== State.Answering) return this.lose("client_closed", "");
    if (this.exchange === null) return;
    this.exchange.onClientHalfClosed();
    if (this.hasSentHead) return;
    this.probe ??= new DepartureProbe();
    this.deadline = clock.now + TICK_MS;
  }

  private sendProbe(probe: DepartureProbe): void {
    this.link.writeText(probe.nextByte());
    this.deadline = clock.now + probe.gapAfterLastByte(this.clients.proxy.settings.timeouts.halfClosed);
  }

  onFault(fault: Fault): void {
    if (fault === STALLED) this.lose("client_not_reading", fault);
    else if (this.probe !== null) this.lose("client_closed", "");
    else this.lose("client_reset", fault);
  }

  private lose(failure: Failure, detail: string): void {
    this.exchange?.fail(failure, detail);
    this.close();
  }

  onBlocked(): void {
    this.isBlocked = true;
    this.exchange?.responseBody.onBlocked();
  }

  onDrain(): void {
    this.isBlocked = false;
    if (this.exchange !== null) this.exchange.responseBody.onDrained();
    else if (this.state === State.Answering) this.moveOn();
  }

  onConnect(): void {}

  onException(error: unknown): void {
    this.keepsAlive = this.isReading = false;
    if (this.exchange !== null) this.exchange.onException(error);
    else this.clients.proxy.reportException(error);
    this.close();
  }

  onDeadline(): void {
    if (this.state === State.ReadingHead) this.refuse("head_timeout");
    else if (this.probe !== null) this.sendProbe(this.probe);
    else this.close();
  }

  drain(reason: DrainReason): void {
    if (this.state === State.Idle) this.deadline = Math.min(this.deadline, clock.now + DRAIN_GRACE_MS[reason]);
  }

  get mayBringRequest(): boolean {
    return this.exchange === null && this.state !== State.Closed;
  }

  get idleness(): Idleness | null {
    if (this.state === State.Idle) return "between requests";
    return this.state === State.ReadingHead ? "before a request" : null;
  }

  shed(): void {
    this.close();
  }

  // From the exchange

  sendInterim(status: number, reason: string, lines: FieldLines): void {
    if (this.request.protocol === "HTTP/1.0") return;
    const head = `${statusLine(status, reason)}${lines}\r\n`;
    this.link.writeText(this.probe?.restOf(head) ?? head);
    if (this.probe !== null) this.deadline = clock.now + this.clients.proxy.settings.timeouts.halfClosed;
  }

  private writeFinalHead(head: string): void {
    this.hasSentHead = true;
    if (this.probe === null) return this.link.writeText(head);
    this.link.writeText(this.probe.restOf(head));
    this.probe = null;
    this.deadline = Infinity;
  }

  sendHead(head: OutgoingHead, lines: FieldLines, abandonsRequest: boolean): void {
    const isHttp10 = this.request.protocol === "HTTP/1.0";
    this.endsAtClose = isHttp10 && head.bodyLength === BodyLength.Unknown;
    if (abandonsRequest || this.endsAtClose || this.clients.isDraining || this.client.isOverLimit)
      this.keepsAlive = false;
    const ending = !this.keepsAlive
      ? "Connection: close\r\n\r\n"
      : isHttp10
        ? "Connection: keep-alive\r\n\r\n"
        : "\r\n";
    const framing = this.writer.begin(head.bodyLength, !isHttp10);
    this.writeFinalHead(statusLine(head.status, head.reason) + lines + framing + ending);
  }

  sendEnd(trailers: FieldLines): void {
    this.writer.end(trailers);
  }

  switchProtocols(protocol: string, lines: FieldLines, backend: TunnelSide, label: TunnelLabel): void {
    this.writeFinalHead(
      `HTTP/1.1 101 Switching Protocols\r\nUpgrade: ${protocol}\r\nConnection: Upgrade\r\n${lines}\r\n`,
    );
    label.note = withSlot(label.note, this.client.slot);
    this.client.slot = null;
    this.letGo();
    const client = { link: this.link, early: this.held };
    this.clients.proxy.transport.join(client, backend, label);
  }

  finish(): void {
    this.exchange = null;
    const isRequestWhole = this.state === State.Answering || !hasContent(this.request);
    if (!this.keepsAlive || !isRequestWhole || !this.clients.takesRequests) {
      // Only a client that asked for the close is known to have nothing more on its way.
      const isQuiet = isRequestWhole && !this.request.keepAlive && this.held === null && !this.isReading;
      return isQuiet ? this.close() : this.linger();
    }
    if (this.state === State.Answering) this.moveOn();
  }

  abort(): void {
    if (this.endsAtClose) this.link.reset();
    this.linger();
  }

  // Between exchanges

  private moveOn(): void {
    // Answers to pipelined requests must not pile up for a client that is not reading.
    if (this.isBlocked) return;
    this.state = State.Idle;
    this.idleSince = clock.now;
    this.request = UNREAD_REQUEST;
    this.deadline = clock.now + this.clients.proxy.settings.timeouts.clientIdle;
    if (this.clients.drainReason !== null) this.drain(this.clients.drainReason);
    this.resume();
    if (!this.isReading && (this.held !== null || this.hasClientEnded)) this.readHeld();
  }

  /** This runs inside a backend's event, which must not be blamed for what the next request does. */
  private readHeld(): void {
    const held = this.held ?? NO_BYTES;
    this.held = null;
    try {
      this.read(held, 0, held.length);
      if (this.hasClientEnded) this.onEnd();
    } catch (error) {
      this.onException(error);
    }
  }

  /** At once, or after the response that is under way. */
  private closeSoon(): void {
    this.keepsAlive = false;
    if (this.state === State.Idle) this.close();
  }

  private close(): void {
    if (this.letGo()) this.link.close();
  }

  private linger(): void {
    if (this.letGo()) this.link.linger();
  }

  /** Returns whether the link was still this downstream's. */
  private letGo(): boolean {
    const wasOpen = this.state !== State.Closed;
    this.state = State.Closed;
    this.exchange = null;
    this.privateConnections?.closeAll();
    this.clients.leave(this, this.client);
    return wasOpen;
  }
}

function statusLine(status: number, reason: string): string {
  return status === 200 && reason === "OK" ? "HTTP/1.1 200 OK\r\n" : `HTTP/1.1 ${status} ${reason}\r\n`;
}
