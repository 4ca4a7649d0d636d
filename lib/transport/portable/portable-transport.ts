import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import type { TicketKeys, TlsIdentity } from "../../ipc/worker-messages.js";
import { clock } from "../clock.js";
import { Deadlines } from "../deadlines.js";
import { DEAF } from "../transport.js";
import type { AcceptHandler, Link, LinkHandler, Listener, SocketHandle } from "../transport.js";
import type { Transport, TransportOptions, TunnelSide, TunnelSummary } from "../transport.js";
import { resumeAccepting, stopAccepting } from "./internals.js";
import { PortableLink, type LinkHost } from "./link.js";
import { TlsAcceptor } from "./tls-acceptor.js";
import { Tunnel } from "./tunnel.js";

const KEEPALIVE_AFTER_MS = 60_000;
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };

export class PortableTransport implements Transport, LinkHost {
  readonly name = "portable";
  readonly deadlines = new Deadlines();
  links = 0;
  tunnels = 0;
  private readonly tls = new TlsAcceptor();

  constructor(private readonly options: TransportOptions) {}

  openLinks(): number {
    return this.links;
  }

  async listen(handle: SocketHandle, backlog: number, onAccept: AcceptHandler): Promise<Listener> {
    const options = { ...SOCKET_OPTIONS, keepAlive: true, keepAliveInitialDelay: KEEPALIVE_AFTER_MS };
    const server = createServer(options, (socket) => this.admit(socket, onAccept));
    await once(server.listen(handle, backlog), "listening");
    // libuv has already dealt with a failed accept, by turning away the connections that wait.
    server.on("error", () => {});
    return {
      setAccepting: (accepting) => (accepting ? resumeAccepting(server, backlog) : stopAccepting(server)),
      close: () => server.close(),
    };
  }

  private admit(socket: Socket, onAccept: AcceptHandler): void {
    const { remoteAddress, remotePort } = socket;
    if (remoteAddress === undefined || remotePort === undefined) return void socket.destroy();
    clock.update();
    const link = new PortableLink(this, socket, "client", this.options.stallLimits.client, DEAF);
    onAccept(link, remoteAddress.replace(/^::ffff:(?=\d+\.)|%.*$/, ""), remotePort);
  }

  connect(address: string, port: number, handler: LinkHandler): Link {
    const socket = connect({ host: address, port, ...SOCKET_OPTIONS });
    return new PortableLink(this, socket, "backend", this.options.stallLimits.backend, handler);
  }

  join(client: TunnelSide, backend: TunnelSide, hasFrames: boolean, note: string): void {
    this.tunnels++;
    new Tunnel(client, backend, hasFrames, note, this.onTunnelClosed);
  }

  private readonly onTunnelClosed = (summary: TunnelSummary): void => {
    this.tunnels--;
    this.options.onTunnelClosed(summary);
  };

  secure(socket: Socket): Promise<Socket> {
    return this.tls.secure(socket);
  }

  setIdentity(identity: TlsIdentity): void {
    this.tls.setIdentity(identity);
  }

  setTicketKeys(keys: TicketKeys): void {
    this.tls.setTicketKeys(keys);
  }
}
