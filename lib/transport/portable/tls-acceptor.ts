import { constants } from "node:crypto";
import type { Socket } from "node:net";
import { Server } from "node:tls";
import type { TicketKeys, TlsIdentity } from "../../ipc/worker-messages.js";
import { socketBeneath } from "./internals.js";

/** The front's own deadline covers the handshake. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Runs the server's side of TLS handshakes on sockets that are already connected. */
export class TlsAcceptor {
  private readonly server = new Server({ ALPNProtocols: ["http/1.1", "http/1.0"], handshakeTimeout: LONGEST_TIMER_MS });
  private readonly pending = new WeakMap<Socket, { resolve(secured: Socket): void; reject(error: Error): void }>();
  private ticketKey: Buffer | undefined;

  constructor() {
    this.server.on("secureConnection", (secured) => this.pending.get(socketBeneath(secured))?.resolve(secured));
    this.server.on("tlsClientError", (error, secured) => this.pending.get(socketBeneath(secured))?.reject(error));
  }

  setIdentity({ chain, key }: TlsIdentity): void {
    // Node's default context is drawn from the process's arguments, which need not be the same in every worker.
    this.server.setSecureContext({
      cert: chain,
      key,
      ticketKeys: this.ticketKey,
      sessionIdContext: "router2g",
      secureOptions: constants.SSL_OP_NO_RENEGOTIATION,
    });
  }

  /** OpenSSL holds one key, so tickets issued under an earlier one lead to a full handshake. */
  setTicketKeys([current]: TicketKeys): void {
    this.ticketKey = Buffer.from(current, "base64");
    this.server.setTicketKeys(this.ticketKey);
  }

  secure(socket: Socket): Promise<Socket> {
    return new Promise((resolve, reject) => {
      this.pending.set(socket, { resolve, reject });
      this.server.emit("connection", socket);
    });
  }
}
