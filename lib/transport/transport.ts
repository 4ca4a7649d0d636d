import type { BackendTls, CertificateChange, ServerTls, TicketKeys } from "../config/tls-settings.js";
import type { TlsFailure } from "./tls-failure.js";
import type { TunnelLabel, TunnelMover, Tunnels } from "./tunnels.js";
import type { TransportName } from "../config/router-settings.js";
import type { Fault } from "./faults.js";

export * from "./faults.js";

/** A lingering link closes after this long without input, or that long in all. */
export const LINGER_QUIET_MS = 5000;
export const LINGER_TOTAL_MS = 30_000;

export const USUAL_READ = 64 * 1024;
/** A longer read saves no more system calls than it costs in the processor's cache. */
export const LONGEST_READ = 256 * 1024;

/** No method is called from inside a call on the link, and none once the link is closed or joined. */
export interface LinkHandler {
  /** A link made by `connect` may now be written to. */
  onConnect(): void;
  /** The buffer is reused once the turn has ended: copy what you keep. */
  onData(bytes: Buffer, start: number, end: number): void;
  /** The peer will send nothing more. It may still be reading. */
  onEnd(): void;
  /** The link has failed and is closed. What a backend sent before it failed is delivered first. `tls` tells more of a TLS fault. */
  onFault(fault: Fault, tls?: TlsFailure): void;
  /** Written bytes are piling up: stop their source until `onDrain`. */
  onBlocked(): void;
  onDrain(): void;
  /**
   * A relay from this link is over. It moved fewer bytes than asked if either link ended, failed or was closed.
   * Otherwise `onData` follows with what had come after them, even if that is nothing.
   */
  onRelayed(moved: number): void;
  /** Another method of this handler threw. */
  onException(error: unknown): void;
}

export interface RelayProgress {
  moved: number;
  /** For how many milliseconds the source has kept the relay waiting. */
  silence: number;
}

/** One connection. Every method is harmless once the link is closed. */
export interface Link {
  handler: LinkHandler;
  /** The latest read was cut short, so more bytes could lie right behind it. */
  readonly mayHaveMore: boolean;
  /** The caller must not change the bytes afterwards, unless they came from `onData`. */
  write(bytes: Buffer, start: number, end: number): void;
  /** One byte for each character. */
  writeText(text: string): void;
  /** One more `onData` may already be on its way. */
  pause(): void;
  resume(): void;
  /** Asks for reads of about this many bytes, in place of `USUAL_READ`. Only the native transport can choose. */
  setReadSize(size: number): void;
  /** Serves TLS from here on. Call it from this link's `onData` or between turns, with all of the handshake that has been read. */
  acceptTls(bytes: Buffer, start: number, end: number): void;
  /** What ALPN settled on. Like the peer's certificate, it is known from the first plaintext or `onConnect` on. */
  agreedProtocol(): string | null;
  peerCertificate(): Buffer | null;
  /** Our end as `ip:port` or `[ip]:port`. Empty for a Unix socket, and once the link is closed or joined. */
  localAddress(): string;
  /** Sends the next `count` bytes to `sink`, at its pace, in place of `onData`. Call it from `onData`. */
  relay(sink: Link, count: number): void;
  relayProgress(): RelayProgress | null;
  /** Sends a FIN after what was written, and goes on reading. */
  end(): void;
  /** Closes once what was written has gone. */
  close(): void;
  /** As `close`, but drops input until the peer closes too, so that no reset overtakes the last bytes. */
  linger(): void;
  /** Closes at once, in a way that the peer sees as a failure. A Unix socket has no such way, and just closes. */
  reset(): void;
}

export interface TunnelSide {
  link: Link;
  /** What was read from the link and belongs to the tunnel. */
  early: Buffer | null;
}

/** Node's bare handle of a bound TCP socket. */
export interface SocketHandle {
  readonly fd: number;
  close(): void;
}

export interface Listener {
  /** While this is off, waiting connections are left to the other processes that share the socket. */
  setAccepting(accepting: boolean): void;
  close(): void;
}

/** Must give the link a handler. */
export type AcceptHandler = (link: Link, address: string, port: number) => void;

export interface TlsTarget {
  /** Any certificate will do, if the peer holds its key. `name` then serves only to ask for one. */
  isUnverified?: boolean;
  /** It is shown `serviceIdentity`, and never the identity that backends trust. */
  isRouteService?: boolean;
  /** The DNS name or IP address that the peer's certificate must hold. */
  name: string;
  offersHttp2: boolean;
}

/** How long a peer may take none of the bytes that wait for it, in milliseconds. Whole tunnels are exempt. */
export interface StallLimits {
  client: number;
  backend: number;
}

/** Sockets, TLS and relaying. It knows nothing of HTTP or routes. */
export interface Transport {
  readonly usesIoUring: boolean;
  readonly name: TransportName;
  readonly tunnels: Tunnels;
  /** Null if its tunnels cannot leave the process. */
  readonly mover: TunnelMover | null;
  /** Sockets that are open, those still sending their last bytes included. */
  openLinks(): number;
  /** Closes the lingering links that have sent their last bytes, and returns how many. */
  closeLingering(): number;
  /** Carries out now what would wait for the end of this batch of events, such as a close. */
  flush(): void;
  /** Takes the handle over. Rejects with the system's error. */
  listen(handle: SocketHandle, backlog: number, onAccept: AcceptHandler): Promise<Listener>;
  /**
   * `address` is an IP address, or `unix:/path` with port 0. `source` is an IP address to connect from.
   * The handler's first call is `onConnect` or `onFault`.
   */
  connect(address: string, port: number, handler: LinkHandler, tls: TlsTarget | null, source?: string): Link;
  /** Relays both ways for good, passing on each side's FIN. */
  join(client: TunnelSide, backend: TunnelSide, label: TunnelLabel): void;
  setStallLimits(limits: StallLimits): void;
  /** Links that are open keep the TLS that they began with. `protocols` are offered by ALPN, best first. */
  setServerTls(tls: ServerTls, protocols: string[]): void;
  /** Takes effect for the next handshake. The certificates outlast `setServerTls`, and there may be none. */
  changeCertificates(changes: CertificateChange[]): void;
  setBackendTls(tls: BackendTls): void;
  setTicketKeys(keys: TicketKeys): void;
}

/** A handler that ignores everything, to extend or to stand in. */
export class NoopHandler implements LinkHandler {
  onConnect(): void {}
  onData(_bytes: Buffer, _start: number, _end: number): void {}
  onEnd(): void {}
  onFault(_fault: Fault, _tls?: TlsFailure): void {}
  onBlocked(): void {}
  onDrain(): void {}
  onRelayed(_moved: number): void {}
  onException(error: unknown): void {
    throw error;
  }
}

export const NOOP_HANDLER = new NoopHandler();
