// The `nats` package, with its socket mended. It has no option for any of this, so the imports reach inside it,
// and package.json holds it at one version.
import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import type { ConnectionOptions, NatsConnection } from "nats";
import { NatsConnectionImpl } from "nats/lib/nats-base-client/nats.js";
import { setTransportFactory } from "nats/lib/nats-base-client/transport.js";
import { NodeTransport } from "nats/lib/src/node_transport.js";
import { codeOf } from "../../base/errors.js";
import { readInTurns } from "./read-in-turns.js";

interface Server {
  hostname: string;
  port: number;
  tlsName: string;
}

class BusTransport extends NodeTransport {
  private dialled: Socket | null = null;

  /** The package sends a server's name in the handshake only if it has looked that name up itself. */
  override connect(server: Server, options: ConnectionOptions): Promise<void> {
    const { hostname, port, tlsName } = server;
    return super.connect({ hostname, port, tlsName: isIP(hostname) ? tlsName : hostname.replace(/\.$/, "") }, options);
  }

  override async dial({ hostname, port }: Server): Promise<Socket> {
    // A paused socket goes on reading until it holds `readableHighWaterMark` bytes.
    const options = { host: hostname, port, noDelay: true, readableHighWaterMark: 1 };
    const socket = (this.dialled = connect(options));
    await once(socket, "connect");
    return socket;
  }

  /** The package would parse all that one turn can read, some 2 MB, in one piece. */
  override iterate(): AsyncIterableIterator<Uint8Array> {
    return readInTurns(this.socket, this.yields as Buffer[]);
  }

  /** The package leaves the socket of a try that timed out open. */
  override close(error?: Error): Promise<void> {
    if (!this.connected) this.dialled?.destroy();
    return super.close(error);
  }

  /** A server that says why and closes fails the next write, and the package would report that in place of its words. */
  override async closed(): Promise<void> {
    if (codeOf(await super.closed()) === "EPIPE") this.closeError = undefined;
  }

  /** The package would first wait for its last bytes to leave, which towards a frozen server they never do. */
  override disconnect(): void {
    void this.close();
  }
}

/** As the package's `connect`. */
export function connectToBus(options: ConnectionOptions): Promise<NatsConnection> {
  setTransportFactory({ factory: () => new BusTransport() });
  return NatsConnectionImpl.connect(options);
}

/** The words of the server's latest error, of which a status gives only the kind. */
export function lastComplaint(connection: NatsConnection): string | undefined {
  return (connection as NatsConnectionImpl).protocol.lastError?.message;
}

/** Null if the server takes a message of that size. The package's own error gives neither figure. */
export function whyTooLarge({ info }: NatsConnection, body: string): string | null {
  const bytes = Buffer.byteLength(body);
  if (!info || bytes <= info.max_payload) return null;
  return `a message of ${bytes} bytes is over the bus's max_payload of ${info.max_payload}`;
}
