import type { Challenge } from "../certificates/acme/challenge.js";
import type { TlsIdentity } from "../config/tls-settings.js";
import type { ClientHello } from "../protocols/client-hello.js";
import type { RequestHead } from "../protocols/http/message.js";
import { hostKey } from "../routing/route-key.js";
import { ACME_PROTOCOL, AlpnResponder } from "../transport/alpn-responder.js";
import { contentLines, type OwnResponse } from "./own-response.js";

const CHALLENGE_PATH = "/.well-known/acme-challenge/";

/** The ACME challenges that a worker answers. */
export class ChallengeTable {
  /** Every request reads one of these, and every TLS connection the other. */
  hasHttp = false;
  hasAlpn = false;
  /** By name and path. */
  private readonly keyAuthorizations = new Map<string, string>();
  private readonly byName = new Map<string, { identity: TlsIdentity; responder?: AlpnResponder }>();

  set(challenge: Challenge, isOffered: boolean): void {
    if (challenge.type === "http-01") {
      const key = `${challenge.name} ${CHALLENGE_PATH}${challenge.token}`;
      if (isOffered) this.keyAuthorizations.set(key, challenge.keyAuthorization);
      else this.keyAuthorizations.delete(key);
    } else if (isOffered) this.byName.set(challenge.name, { identity: challenge.identity });
    else this.byName.delete(challenge.name);
    this.hasHttp = this.keyAuthorizations.size > 0;
    this.hasAlpn = this.byName.size > 0;
  }

  responseTo({ method, host, target }: RequestHead): OwnResponse | null {
    if (!target.startsWith(CHALLENGE_PATH) || (method !== "GET" && method !== "HEAD")) return null;
    const keyAuthorization = this.keyAuthorizations.get(`${hostKey(host)} ${target}`);
    if (keyAuthorization === undefined) return null;
    const lines = `${contentLines("plain")}Cache-Control: no-store\r\n`;
    return { status: 200, reason: "OK", lines, body: Buffer.from(keyAuthorization), cause: "acme_challenge" };
  }

  responderFor(hello: ClientHello): AlpnResponder | null {
    const entry = isValidation(hello) ? this.byName.get(hello.serverName) : undefined;
    return entry ? (entry.responder ??= new AlpnResponder(entry.identity)) : null;
  }
}

/** An authority offers this protocol and no other (RFC 8737 §3). */
export function isValidation({ protocols }: ClientHello): boolean {
  return protocols.length === 1 && protocols[0] === ACME_PROTOCOL;
}
