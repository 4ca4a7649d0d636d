// The handshake of a TLS-ALPN-01 challenge (RFC 8737). It runs on Node's TLS over any link, and so shares no
// certificate, client check or ticket key with the TLS that clients are served.
import { constants } from "node:crypto";
import { Duplex } from "node:stream";
import { Server } from "node:tls";
import type { TlsIdentity } from "../config/tls-settings.js";
import type { Link } from "./transport.js";

export const ACME_PROTOCOL = "acme-tls/1";

export class AlpnResponder {
  private readonly server: Server;

  constructor({ chain, key }: TlsIdentity) {
    // Without tickets nothing can resume, since Node keeps no sessions of its own accord.
    const secureOptions = constants.SSL_OP_NO_TICKET | constants.SSL_OP_NO_RENEGOTIATION;
    this.server = new Server({ cert: chain, key, ALPNProtocols: [ACME_PROTOCOL], secureOptions })
      .on("secureConnection", (secured) => secured.on("error", () => {}).end())
      .on("tlsClientError", (_error, secured) => secured.destroy());
  }

  /** Push the link's bytes into the result, and destroy it with the link. `onDone` may be called more than once. */
  answer(link: Link, onDone: () => void): Duplex {
    const wire = new Duplex({
      read() {},
      write(bytes: Buffer, _encoding, written) {
        link.write(bytes, 0, bytes.length);
        written();
      },
    });
    this.server.emit("connection", wire.on("finish", onDone).on("close", onDone).on("error", onDone));
    return wire;
  }
}
