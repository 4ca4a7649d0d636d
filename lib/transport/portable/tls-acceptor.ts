import { constants } from "node:crypto";
import type { Socket } from "node:net";
import { createSecureContext, Server, type SecureContext, type SecureContextOptions, type TLSSocket } from "node:tls";
import { BoundedMap } from "../../base/bounded-map.js";
import {
  type CertificateChange,
  ciphersNamed,
  FALLBACK_NAME,
  type ServerTls,
  type TicketKeys,
} from "../../config/tls-settings.js";
import { CertificateTable } from "./certificate-table.js";
import { namesServer, peekRecord } from "./client-hello.js";
import { HandshakeQueue } from "./fairness.js";
import { socketBeneath } from "./internals.js";
import { refusalOf } from "./openssl-errors.js";

/** The client connection's own deadline covers the handshake, so Node's timeout is set out of reach. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** A context is made when its certificate is asked for, and takes some 30 KB. */
const MOST_CONTEXTS = 512;

/** Runs the server's side of TLS handshakes on sockets that are already connected. */
export class TlsAcceptor {
  private server = new Server({});
  /**
   * For clients that name a server. It has no certificate of its own, because Node adds the one that SNI chose to the
   * server's, and OpenSSL then serves either if their keys are of different kinds.
   */
  private namedServer = this.server;
  private renewServer = (): void => {};
  private readonly contexts = new BoundedMap<SecureContext>(MOST_CONTEXTS);
  private readonly certificates = new CertificateTable();
  private readonly pending = new WeakMap<Socket, { resolve(secured: Socket): void; reject(error: Error): void }>();
  private readonly queue = new HandshakeQueue();
  private ticketKey: Buffer | undefined;

  configure(tls: ServerTls, protocols: string[]): void {
    const shared = sharedOptions(tls);
    const { contexts } = this;
    contexts.clear();
    const optionsOf = (id: string): SecureContextOptions => {
      const { chain, key } = this.certificates.identityOf(id);
      return { ...shared, cert: chain, key, ticketKeys: this.ticketKey };
    };
    const contextFor = (name: string): SecureContext | undefined => {
      const id = this.certificates.find(name.toLowerCase().replace(/\.$/, "")) ?? this.certificates.find(FALLBACK_NAME);
      if (id === undefined) return undefined;
      if (!contexts.has(id)) contexts.set(id, createSecureContext(optionsOf(id)));
      return contexts.get(id);
    };
    const serve = (options: SecureContextOptions): Server =>
      new Server({
        ...options,
        ticketKeys: this.ticketKey,
        ALPNProtocols: protocols,
        SNICallback: (name, use) => {
          let context: SecureContext | undefined;
          try {
            context = contextFor(name);
          } catch (error) {
            return use(error as Error);
          }
          use(null, context);
        },
        requestCert: tls.clientAuth !== null,
        rejectUnauthorized: tls.clientAuth?.required ?? false,
        handshakeTimeout: LONGEST_TIMER_MS,
      })
        .on("secureConnection", (secured) => this.settle(secured, untrusted(secured)))
        .on("tlsClientError", (error, secured) =>
          this.settle(secured, secured.authorizationError && tls.clientAuth?.required ? refusalOf(secured) : error),
        );
    this.namedServer = serve(shared);
    this.renewServer = () => {
      const fallback = this.certificates.find(FALLBACK_NAME);
      this.server = fallback === undefined ? this.namedServer : serve(optionsOf(fallback));
    };
    this.renewServer();
  }

  changeCertificates(changes: CertificateChange[]): void {
    for (const change of changes) this.certificates.apply(change);
    if (changes.some(({ names }) => names.includes(FALLBACK_NAME))) this.renewServer();
  }

  /** OpenSSL holds one key, so tickets issued under an earlier one lead to a full handshake. */
  setTicketKeys([current]: TicketKeys): void {
    this.ticketKey = Buffer.from(current, "base64");
    // After a second hello, it is the chosen context that seals the ticket.
    this.contexts.clear();
    this.server.setTicketKeys(this.ticketKey);
    this.namedServer.setTicketKeys(this.ticketKey);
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
          const server = namesServer(hello) ? this.namedServer : this.server;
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
