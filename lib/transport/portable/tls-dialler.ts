import { X509Certificate } from "node:crypto";
import { isIP, type Socket } from "node:net";
import { connect, createSecureContext, type SecureContext, type TLSSocket } from "node:tls";
import type { BackendTls, TlsIdentity } from "../../config/tls-settings.js";
import { TlsFailure } from "../tls-failure.js";
import type { TlsTarget } from "../transport.js";
import { refusalOf, tlsFailureOf } from "./openssl-errors.js";

/** OpenSSL would take a name that starts with a dot for any name below it. */
const DNS_NAME = /^[\w-]+(?:\.[\w-]+)*$/;

/** Runs the client's side of TLS handshakes on sockets that are already connected. */
export class TlsDialler {
  private backendContext: SecureContext | undefined;
  private serviceContext: SecureContext | undefined;

  constructor(private readonly tls: BackendTls) {}

  /** Rejects with a `TlsFailure`. */
  secure(socket: Socket, { name, offersHttp2, isUnverified, isRouteService }: TlsTarget): Promise<Socket> {
    const secured = connect({
      socket,
      secureContext: isRouteService
        ? (this.serviceContext ??= this.contextOf(this.tls.serviceIdentity))
        : (this.backendContext ??= this.contextOf(this.tls.identity)),
      servername: isIP(name) ? undefined : name,
      ALPNProtocols: offersHttp2 ? ["h2", "http/1.1"] : ["http/1.1"],
      // `verifyPeer` does both, since Node would drop the certificate before it could be named.
      rejectUnauthorized: false,
      checkServerIdentity: () => undefined,
    });
    return new Promise((resolve, reject) => {
      secured.on("error", (error: Error) => reject(tlsFailureOf(error)));
      secured.once("secureConnect", () => {
        const failure = isUnverified ? null : verifyPeer(secured, name);
        if (failure === null) resolve(secured);
        else secured.destroy(failure);
      });
    });
  }

  private contextOf(identity: TlsIdentity | null | undefined): SecureContext {
    return createSecureContext({ ca: this.tls.ca ?? undefined, cert: identity?.chain, key: identity?.key });
  }
}

function verifyPeer(secured: TLSSocket, name: string): TlsFailure | null {
  if (!secured.authorized) return refusalOf(secured);
  const certificate = secured.getPeerCertificate().raw;
  return holdsName(certificate, name) ? null : new TlsFailure({ reason: "name", detail: name, certificate });
}

/** By the alternative names alone, as rustls does. Node would also accept a common name. */
function holdsName(der: Buffer, name: string): boolean {
  const certificate = new X509Certificate(der);
  if (isIP(name)) return certificate.checkIP(name) !== undefined;
  const rules = { subject: "never", partialWildcards: false } as const;
  return DNS_NAME.test(name) && certificate.checkHost(name, rules) !== undefined;
}
