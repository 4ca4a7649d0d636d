import { constants } from "node:crypto";
import type { Socket } from "node:net";
import { createSecureContext, Server, type SecureContext, type SecureContextOptions, type TLSSocket } from "node:tls";
import { ciphersNamed, type ServedCertificate, type ServerTls, type TicketKeys } from "../../config/tls-settings.js";
import { namesServer, peekRecord } from "./client-hello.js";
import { HandshakeQueue } from "./fairness.js";
import { socketBeneath } from "./internals.js";
import { refusalOf } from "./openssl-errors.js";

/** The client connection's own deadline covers the handshake, so Node's timeout is set out of reach. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Runs the server's side of TLS handshakes on sockets that are already connected. */
export class TlsAcceptor {
  private server = new Server({});
  /**
   * For clients that name a server. It has no certificate of its own, because Node adds the one that SNI chose to the
   * server's, and OpenSSL then serves either if their keys are of different kinds.
   */
  private namedServer: Server | null = null;
  private readonly pending = new WeakMap<Socket, { resolve(secured: Socket): void; reject(error: Error): void }>();
  private readonly queue = new HandshakeQueue();
  private ticketKey: Buffer | undefined;

  configure(tls: ServerTls, protocols: string[]): void {
    const shared = { ...sharedOptions(tls), ticketKeys: this.ticketKey };
    const optionsOf = ({ chain, key }: ServedCertificate): SecureContextOptions => ({ ...shared, cert: chain, key });
    const find = byName(tls.certificates, (certificate) => createSecureContext(optionsOf(certificate)));
    const [first, ...others] = tls.certificates;
    const fallback = createSecureContext(optionsOf(first));
    const serve = (options: SecureContextOptions): Server =>
      new Server({
        ...options,
        ALPNProtocols: protocols,
        SNICallback:
          others.length > 0
            ? (name, use) => use(null, find(name.toLowerCase().replace(/\.$/, "")) ?? fallback)
            : undefined,
        requestCert: tls.clientAuth !== null,
        rejectUnauthorized: tls.clientAuth?.required ?? false,
        handshakeTimeout: LONGEST_TIMER_MS,
      })
        .on("secureConnection", (secured) => this.settle(secured, untrusted(secured)))
        .on("tlsClientError", (error, secured) =>
          this.settle(secured, secured.authorizationError && tls.clientAuth?.required ? refusalOf(secured) : error),
        );
    this.server = serve(optionsOf(first));
    this.namedServer = others.length > 0 ? serve(shared) : null;
  }

  /** OpenSSL holds one key, so tickets issued under an earlier one lead to a full handshake. */
  setTicketKeys([current]: TicketKeys): void {
    this.ticketKey = Buffer.from(current, "base64");
    this.server.setTicketKeys(this.ticketKey);
    this.namedServer?.setTicketKeys(this.ticketKey);
  }

  async secure(socket: Socket): Promise<Socket> {
    const hello = await peekRecord(socket);
    return new Promise((resolve, reject) => {
      this.pending.set(socket, { resolve, reject });
      this.queue.add(() => {
        try {
          if (socket.destroyed) throw new Error("the connection ended before its handshake");
          // Or a client that leaves in the middle of its handshake would hold its descriptor until the deadline.
          socket.allowHalfOpen = false;
          const server = this.namedServer !== null && namesServer(hello) ? this.namedServer : this.server;
          server.emit("connection", socket);
        } catch (error) {
          reject(error instanceof Error ? error : new Error(String(error)));
        }
      });
    });
  }

  private settle(secured: TLSSocket, error: Error | null): void {
    const pending = this.pending.get(socketBeneath(secured));
    secured.allowHalfOpen = true;
    if (error === null) return pending?.resolve(secured);
    secured.destroy();
    pending?.reject(error);
  }
}

/** Where a certificate is optional, Node lets a bad one through. */
function untrusted(secured: TLSSocket): Error | null {
  return !secured.authorized && secured.getPeerCertificate().raw ? refusalOf(secured) : null;
}

function sharedOptions({ ciphers, clientAuth }: ServerTls): SecureContextOptions {
  const versions = ciphersNamed(ciphers).map(({ version }) => version);
  return {
    ca: clientAuth?.ca,
    ciphers: ciphers.join(":"),
    honorCipherOrder: true,
    minVersion: versions.includes("1.2") ? "TLSv1.2" : "TLSv1.3",
    secureOptions: constants.SSL_OP_NO_RENEGOTIATION,
    // Node's default is drawn from the process's arguments, which need not be the same in every worker.
    sessionIdContext: "router2g",
  };
}

/** Finds a context by exact name and then by wildcard. Each is made when first asked for, since they are large. */
function byName(
  certificates: ServedCertificate[],
  makeContext: (certificate: ServedCertificate) => SecureContext,
): (name: string) => SecureContext | undefined {
  const contexts = new Map<string, () => SecureContext>();
  for (const certificate of certificates) {
    let context: SecureContext | undefined;
    const get = (): SecureContext => (context ??= makeContext(certificate));
    for (const name of certificate.names) if (!contexts.has(name)) contexts.set(name, get);
  }
  return (name) => (contexts.get(name) ?? contexts.get(name.replace(/^[^.]+/, "*")))?.();
}
