import { X509Certificate } from "node:crypto";
import { isIP, type Socket } from "node:net";
import { connect, createSecureContext, type SecureContext } from "node:tls";
import type { BackendTls } from "../../config/tls-settings.js";
import { TLS_UNTRUSTED, TLS_WRONG_NAME, type TlsTarget } from "../transport.js";

/** OpenSSL would take a name that starts with a dot for any name below it. */
const DNS_NAME = /^[\w-]+(?:\.[\w-]+)*$/;

/** Runs the client's side of TLS handshakes on sockets that are already connected. */
export class TlsDialler {
  private context: SecureContext | undefined;

  constructor(private readonly tls: BackendTls) {}

  secure(socket: Socket, { name, offersHttp2, isUnverified }: TlsTarget): Promise<Socket> {
    const { ca, identity } = this.tls;
    const secured = connect({
      socket,
      secureContext: (this.context ??= createSecureContext({
        ca: ca ?? undefined,
        cert: identity?.chain,
        key: identity?.key,
      })),
      servername: isIP(name) ? undefined : name,
      ALPNProtocols: offersHttp2 ? ["h2", "http/1.1"] : ["http/1.1"],
      // Stated, since NODE_TLS_REJECT_UNAUTHORIZED would otherwise turn the checks off.
      rejectUnauthorized: !isUnverified,
      checkServerIdentity: (_host, { raw }) => (holdsName(raw, name) ? undefined : failure(TLS_WRONG_NAME)),
    });
    return new Promise((resolve, reject) => {
      secured.once("secureConnect", () => resolve(secured));
      secured.on("error", (error: NodeJS.ErrnoException) => {
        reject(secured.authorizationError && error.code !== TLS_WRONG_NAME ? failure(TLS_UNTRUSTED) : error);
      });
    });
  }
}

function failure(code: string): Error {
  return Object.assign(new Error(code), { code });
}

/** By the alternative names alone, as rustls does. Node would also accept a common name. */
function holdsName(der: Buffer, name: string): boolean {
  const certificate = new X509Certificate(der);
  if (isIP(name)) return certificate.checkIP(name) !== undefined;
  const rules = { subject: "never", partialWildcards: false } as const;
  return DNS_NAME.test(name) && certificate.checkHost(name, rules) !== undefined;
}
