import { createSecureContext } from "node:tls";
import { messageOf, UsageError } from "../../../base/errors.js";
import { pemName, readPem } from "../../../config/pem.js";
import type { StatusSettings } from "../../../config/router-settings.js";
import type { MasterState } from "../../ipc/keeper-messages.js";

/** The certificate and key of `status.tls_port`, if that is set. Throws `UsageError`. */
export function readStatusIdentity({ tlsPort, tlsCert, tlsKey }: StatusSettings): MasterState["statusIdentity"] {
  if (tlsPort === null) return undefined;
  if (tlsCert === null) throw new UsageError("status.tls_port has no certificate\nSet status.tls_cert too.");
  const identity = { cert: readPem(tlsCert, "status.tls_cert"), key: readPem(tlsKey ?? tlsCert, "status.tls_key") };
  try {
    createSecureContext(identity);
  } catch (error) {
    throw new UsageError(
      `cannot serve status.tls_port with ${pemName(tlsCert, "status.tls_cert")}: ${messageOf(error)}\n` +
        "Give a PEM certificate in status.tls_cert, and its key in status.tls_key.",
    );
  }
  return identity;
}
