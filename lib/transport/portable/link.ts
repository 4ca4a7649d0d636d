import type { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import { clock } from "../../base/clock.js";
import { UNWATCHED, type Deadlines, type Timed } from "../../base/deadlines.js";
import { TlsFailure } from "../tls-failure.js";
import { USUAL_READ, NOOP_HANDLER, LINGER_QUIET_MS, LINGER_TOTAL_MS, STALLED } from "../transport.js";
import type { Fault, Link, LinkHandler, RelayProgress, StallLimits } from "../transport.js";
import { plainAddress } from "./addresses.js";
import { LONG_READ, type ReadBudget } from "./fairness.js";
import { canReset, closeByReset, surviveWriteErrors, wasReset } from "./internals.js";
import { tlsFailureOf } from "./openssl-errors.js";

export interface PortableLinkHost {
  readonly deadlines: Deadlines;
  readonly stallLimits: StallLimits;
  readonly readBudget: ReadBudget;
  links: number;
  /** Resolves once the handshake is done. */
  secure(socket: Socket): Promise<Socket>;
}

const MOST_KEPT_PER_BYTE = 8;

interface Relay {
  sink: PortableLink;
  total: number;
  moved: number;
  activeAt: number;
}

function faultOf(error: NodeJS.ErrnoException): Fault | TlsFailure {
  return error.code && /^E[A-Z]+$/.test(error.code) ? error.code : tlsFailureOf(error);
}

export class PortableLink implements Link, Timed {
  deadline = Infinity;
  watchSlot = UNWATCHED;
  /** Set on the links of a tunnel while both its peers are there. */
  mayStall = false;
  mayHaveMore = false;
  readEnded = false;
  isBlocked = false;

  /** The socket itself, or the TLS on it. */
  private stream: Socket;
  private state: "open" | "closing" | "lingering" | "closed" = "open";
  private isCounted = true;
  private isPaused = false;
  private writeFault: Fault | TlsFailure | null = null;
  private relaying: Relay | null = null;
  private feeder: PortableLink | null = null;
  /** Joined until the event ends, since each write that waits in the socket's queue costs a hundred bytes. */
  private text = "";
  private written = 0;
  private sent = 0;
  private progressedAt = 0;
  private lingerEnd = 0;

  constructor(
    private readonly host: PortableLinkHost,
    private readonly socket: Socket,
    private readonly side: "client" | "backend",
    public handler: LinkHandler,
  ) {
    host.links++;
    this.stream = socket;
    this.attach(socket);
    socket.on("close", () => {
      this.uncount();
      host.deadlines.forget(this);
    });
  }

  /** A destroyed socket's descriptor is free at once, though Node says so a turn later. */
  private uncount(): void {
    if (this.isCounted) this.host.links--;
    this.isCounted = false;
  }

  /** For a link that was dialled. */
  onConnected(handshake: Promise<Socket> | null): void {
    if (handshake === null) return this.announce();
    this.socket.removeAllListeners("data").removeAllListeners("end");
    this.switchTo(handshake, () => this.announce());
  }

  private announce(): void {
    surviveWriteErrors(this.stream, (error) => {
      this.writeFault ??= faultOf(error);
      if (this.readEnded || this.state !== "open") process.nextTick(() => this.fail(faultOf(error)));
    });
    this.emit((handler) => handler.onConnect());
  }

  private attach(stream: Socket): void {
    stream.on("data", (bytes: Buffer) => this.onData(bytes));
    stream.on("end", () => this.onEnd());
    stream.on("drain", () => this.onDrain());
    stream.on("error", (error) => this.fail(faultOf(error)));
  }

  write(bytes: Buffer, start: number, end: number): void {
    // A slice that waits in the socket's queue keeps all of its buffer in memory.
    if ((end - start) * MOST_KEPT_PER_BYTE < bytes.buffer.byteLength) {
      return this.writeText(bytes.latin1Slice(start, end));
    }
    if (!this.beginWrite()) return;
    this.flushText();
    this.written += end - start;
    this.stream.write(bytes.subarray(start, end));
  }

  writeText(text: string): void {
    if (this.beginWrite()) this.text += text;
  }

  private flushText(): void {
    const { text } = this;
    this.text = "";
    if (text === "" || !this.stream.writable) return;
    this.written += text.length;
    this.stream.write(text, "latin1");
  }

  /** Corks the socket, so that all that one event writes leaves in one system call. */
  private beginWrite(): boolean {
    if (this.state !== "open" || this.writeFault !== null || !this.stream.writable) return false;
    if (this.stream.writableCorked === 0) {
      this.stream.cork();
      process.nextTick(PortableLink.uncork, this);
    }
    return true;
  }

  private static readonly uncork = (link: PortableLink): void => {
    const { stream } = link;
    link.flushText();
    stream.uncork();
    if (stream.writableLength === 0) return;
    link.watch();
    if (link.isBlocked || !stream.writableNeedDrain) return;
    link.isBlocked = true;
    if (link.feeder) link.feeder.updateFlow();
    link.emit((handler) => handler.onBlocked());
  };

  private onDrain(): void {
    if (!this.isBlocked) return;
    this.isBlocked = false;
    this.feeder?.updateFlow();
    this.emit((handler) => handler.onDrain());
  }

  pause(): void {
    this.isPaused = true;
    this.updateFlow();
  }

  resume(): void {
    this.isPaused = false;
    this.updateFlow();
  }

  setReadSize(): void {}

  private get isHeldBack(): boolean {
    return this.state === "open" && (this.isPaused || (this.relaying?.sink.isBlocked ?? false));
  }

  /** Node does not poll a socket that it is not reading, so such a peer has to be asked whether it is still there. */
  private get needsProbing(): boolean {
    const isUnread = this.side === "client" ? this.readEnded || this.isHeldBack : this.readEnded && this.mayStall;
    return isUnread && !this.stream.writableEnded;
  }

  private updateFlow(): void {
    if (this.needsProbing) this.watch();
    if (this.isHeldBack) return void this.stream.pause();
    if (this.relaying) this.relaying.activeAt = clock.now;
    this.stream.resume();
  }

  acceptTls(bytes: Buffer, start: number, end: number): void {
    this.socket.pause().removeAllListeners("data").removeAllListeners("end").unshift(bytes.subarray(start, end));
    this.switchTo(this.host.secure(this.socket), () => this.updateFlow());
  }

  private switchTo(handshake: Promise<Socket>, onSecured: () => void): void {
    handshake.then(
      (secured) => {
        this.attach((this.stream = secured));
        // Node keeps a record that fails to decrypt from the "error" event of some sockets, and leaves them open.
        secured.on("_tlsError", (error: Error) => this.fail(faultOf(error)));
        onSecured();
      },
      (error: Error) => this.fail(tlsFailureOf(error)),
    );
  }

  agreedProtocol(): string | null {
    return (this.stream instanceof TLSSocket && this.stream.alpnProtocol) || null;
  }

  peerCertificate(): Buffer | null {
    return this.stream instanceof TLSSocket && this.stream.authorized
      ? (this.stream.getPeerCertificate().raw ?? null)
      : null;
  }

  localAddress(): string {
    const { localAddress, localPort } = this.socket;
    if (this.state !== "open" || localAddress === undefined) return "";
    const ip = plainAddress(localAddress);
    return ip.includes(":") ? `[${ip}]:${localPort}` : `${ip}:${localPort}`;
  }

  private onData(bytes: Buffer): void {
    this.mayHaveMore = bytes.length === USUAL_READ;
    clock.update();
    if (bytes.length >= LONG_READ) this.host.readBudget.spend(this.stream, bytes.length);
    if (this.state === "lingering" && this.stream.writableLength === 0) this.progressedAt = clock.now;
    const start = this.relaying ? this.passOn(this.relaying, bytes) : 0;
    if (this.relaying || this.state !== "open") return;
    try {
      this.handler.onData(bytes, start, bytes.length);
    } catch (error) {
      this.handler.onException(error);
    }
  }

  private onEnd(): void {
    this.readEnded = true;
    const { writeFault } = this;
    if (this.state === "lingering") return this.stream.destroySoon();
    // EPIPE alone means that a FIN came before the reset.
    if (this.side === "backend" && writeFault !== "EPIPE" && !this.stream.writableEnded) {
      if (writeFault !== null || wasReset(this.socket)) return this.fail(writeFault ?? "ECONNRESET");
    }
    this.stopRelay();
    this.emit((handler) => handler.onEnd());
    if (writeFault !== null) this.fail(writeFault);
    else if (this.needsProbing) this.watch();
  }

  relay(sink: Link, count: number): void {
    const target = sink as PortableLink;
    if (target.state !== "open") return process.nextTick(() => this.emit((handler) => handler.onRelayed(0)));
    this.relaying = { sink: target, total: count, moved: 0, activeAt: clock.now };
    target.feeder = this;
    this.updateFlow();
  }

  relayProgress(): RelayProgress | null {
    const relay = this.relaying;
    return relay && { moved: relay.moved, silence: relay.sink.isBlocked ? 0 : clock.now - relay.activeAt };
  }

  /** Returns how many of the bytes belonged to the relay. */
  private passOn(relay: Relay, bytes: Buffer): number {
    const length = Math.min(bytes.length, relay.total - relay.moved);
    relay.sink.write(bytes, 0, length);
    relay.moved += length;
    relay.activeAt = clock.now;
    if (relay.moved === relay.total) this.stopRelay();
    return length;
  }

  private stopRelay(): void {
    const relay = this.relaying;
    if (relay === null) return;
    this.relaying = relay.sink.feeder = null;
    this.updateFlow();
    this.emit((handler) => handler.onRelayed(relay.moved));
  }

  end(): void {
    this.flushText();
    if (this.state === "open" && this.writeFault === null) this.stream.end();
  }

  close(): void {
    if (!this.detach("closing")) return;
    if (this.stream.writableLength === 0 && this.stream === this.socket) this.socket.destroy();
    else this.stream.destroySoon();
    if (this.socket.destroyed) this.uncount();
    this.watch();
  }

  linger(): void {
    if (this.readEnded) return this.close();
    if (!this.detach("lingering")) return;
    this.lingerEnd = clock.now + LINGER_TOTAL_MS;
    this.stream.end();
    this.watch();
  }

  /** Returns whether that closed it. */
  stopLingering(): boolean {
    if (this.state !== "lingering" || !this.stream.writableFinished || this.stream.destroyed) return false;
    this.stream.destroy();
    this.uncount();
    return true;
  }

  reset(): void {
    if (this.detach("closed")) this.destroy();
  }

  private detach(state: PortableLink["state"]): boolean {
    if (this.state !== "open") return false;
    this.flushText();
    this.state = state;
    this.handler = NOOP_HANDLER;
    this.mayStall = false;
    this.stopRelay();
    this.updateFlow();
    const { feeder } = this;
    if (feeder) process.nextTick(() => feeder.relaying?.sink === this && feeder.stopRelay());
    return true;
  }

  private destroy(): void {
    this.state = "closed";
    const { socket, stream } = this;
    // libuv refuses to reset a socket that is being shut down.
    const isShuttingDown = stream.writableEnded && stream.writableLength === 0;
    if (!socket.destroyed && canReset(socket) && !socket.connecting && !isShuttingDown) closeByReset(socket);
    stream.destroy();
  }

  private fail(cause: Fault | TlsFailure): void {
    const [fault, tls] = cause instanceof TlsFailure ? [cause.code, cause] : [cause];
    this.stopRelay();
    this.feeder?.stopRelay();
    const { handler } = this;
    const wasOpen = this.detach("closed");
    this.destroy();
    if (wasOpen) this.emit((last) => last.onFault(fault, tls), handler);
  }

  private emit(call: (handler: LinkHandler) => void, handler = this.handler): void {
    clock.update();
    try {
      call(handler);
    } catch (error) {
      handler.onException(error);
    }
  }

  private watch(): void {
    if (this.watchSlot !== UNWATCHED || this.socket.destroyed) return;
    this.progressedAt = clock.now;
    this.sent = this.written - this.stream.writableLength;
    this.deadline = 0;
    this.host.deadlines.watch(this);
  }

  /** Runs on every tick while the link has unsent bytes, needs probing, or is on its way out. */
  onDeadline(): void {
    const unsent = this.stream.writableLength;
    // If a reset fails the write of a handshake's last records, Node reports a clean end, and finishes no later write.
    if (this.needsProbing || (this.readEnded && unsent > 0)) {
      if (wasReset(this.socket)) return this.fail("ECONNRESET");
      if (unsent === 0) return void (this.progressedAt = clock.now);
    }
    if (this.mayStall || this.written - unsent !== this.sent) this.progressedAt = clock.now;
    this.sent = this.written - unsent;
    const quiet = clock.now - this.progressedAt;
    if (unsent > 0 || this.state === "closing") {
      if (quiet >= this.host.stallLimits[this.side]) this.fail(STALLED);
    } else if (this.state !== "lingering") {
      this.host.deadlines.forget(this);
    } else if (quiet >= LINGER_QUIET_MS || clock.now >= this.lingerEnd) {
      this.stream.destroy();
    }
  }

  onException(error: unknown): void {
    this.handler.onException(error);
  }
}
