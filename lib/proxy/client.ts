import type { ForwardedProto } from "../config/settings.js";
import type { FieldLines } from "../protocols/http/fields.js";
import { Field } from "../protocols/http/known-fields.js";
import type { RequestHead } from "../protocols/http/message.js";

/** The far end of a client connection. */
export class Client {
  /** What a backend is told of a client whose own word does not count. */
  readonly forwardingLines: FieldLines;
  /** The certificate that it showed, as base64 of its DER. */
  readonly certificate: string | null;
  /** It is a balancer that spoke for itself in its PROXY header. */
  isBalancer = false;
  /** Who it counts as for the limits, once that has been asked. */
  key: string | null = null;
  /** The key under which the connection counts, if it does. */
  slot: string | null = null;
  /** Its address has too many connections, so this one ends with its first answer. */
  isOverLimit = false;
  private readonly toldScheme: string;
  private readonly mayTellScheme: boolean;

  constructor(
    readonly address: string,
    readonly port: number,
    readonly scheme: "http" | "https",
    readonly isTrusted: boolean,
    certificate: Buffer | null,
    forwardedProto: ForwardedProto,
  ) {
    this.toldScheme = forwardedProto === "https" ? "https" : scheme;
    this.mayTellScheme = isTrusted && forwardedProto === "auto";
    this.forwardingLines = forwardingLines(address, this.toldScheme);
    this.certificate = certificate?.toString("base64") ?? null;
  }

  /** The scheme that the request began with, which may have been at a proxy before this one. */
  schemeOf({ fields }: RequestHead): string {
    return (this.mayTellScheme && fields.get(Field.ForwardedProto)) || this.toldScheme;
  }

  isSecure(request: RequestHead): boolean {
    return /^https(?:$|[ \t,])/i.test(this.schemeOf(request));
  }
}

/** Made with `join`, whose result is flat and so is copied into each head in one go. */
export function forwardingLines(chain: string, scheme: string): FieldLines {
  return ["X-Forwarded-For: ", chain, "\r\nX-Forwarded-Proto: ", scheme, "\r\n"].join("");
}
