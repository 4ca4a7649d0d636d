import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const tls = {
  tls: {
    port: setting("tls.port", kinds.port, 8443, { help: "Port for TLS.", flag: "tls-port", appliedBy: "restart" }),
    cert: setting("tls.cert", kinds.pem, null, {
      help: "PEM certificate chain in any order, or a PKCS #12 file; turns TLS on.",
      flag: "tls-cert",
    }),
    key: setting("tls.key", kinds.pem, null, {
      help: "PEM private key: RSA of 2048 bits or more, ECDSA on P-256 or P-384, or Ed25519.",
      flag: "tls-key",
      defaultText: "the certificate's file",
    }),
    passphrase: setting("tls.passphrase", kinds.password, null, {
      help: "Opens the encrypted keys and PKCS #12 files of `tls.cert`, `tls.certificates` and `tls.directory`.",
    }),
    certificates: setting("tls.certificates", kinds.certificates, [], {
      help: "More certificates, chosen by name; turns TLS on. A list of `{cert, key, passphrase}`, or of files that hold both.",
    }),
    directory: setting("tls.directory", kinds.path, null, {
      help: "Folder of certificates and keys, chosen by name; turns TLS on.",
      flag: "tls-directory",
    }),
    minVersion: setting("tls.min_version", kinds.version, "1.2", {
      help: "The oldest version that is served: `1.2` or `1.3`.",
    }),
    ciphers: setting("tls.ciphers", kinds.ciphers, [], {
      help: "A list, or names with `:` between them.",
      defaultText: "all that are supported",
    }),
    clientAuth: setting("tls.client_auth", kinds.choice("none", "request", "require"), "none", {
      help: "`request` or `require` a client certificate; or `none`.",
    }),
    clientCa: setting("tls.client_ca", kinds.pem, null, {
      help: "PEM authorities of client certificates. `tls.client_auth` needs it.",
    }),
    clientPublicCa: setting("tls.client_public_ca", kinds.onOrOff, false, {
      help: "Also accept client certificates from the public authorities that Node trusts.",
    }),
    ticketRotation: setting("tls.ticket_rotation", kinds.duration(100), 3_600_000, {
      help: "How often the session ticket key changes.",
    }),
  },
  // These hold with TLS off too, since a proxy in front may end it.
  https: {
    redirect: setting("tls.redirect", kinds.onOrOff, false, { help: "Redirect plain requests to HTTPS." }),
    redirectPort: setting("tls.redirect_port", kinds.integer(1, 65_535), null, {
      help: "The port that `tls.redirect` sends clients to.",
      defaultText: "the TLS port, else 443",
    }),
    hsts: setting("tls.hsts", kinds.hsts, "off", {
      help: "The `max-age` of `Strict-Transport-Security`, such as `365d`.",
    }),
    hstsSubdomains: setting("tls.hsts_subdomains", kinds.onOrOff, false, {
      help: "Add `includeSubDomains` to `Strict-Transport-Security`.",
    }),
    hstsPreload: setting("tls.hsts_preload", kinds.onOrOff, false, {
      help: "Add `preload` to `Strict-Transport-Security`.",
    }),
  },
  backendTls: {
    ca: setting("backend_tls.ca", kinds.pem, null, {
      help: "PEM authorities of backends' certificates.",
      defaultText: "those that Node trusts",
    }),
    publicCa: setting("backend_tls.public_ca", kinds.onOrOff, false, {
      help: "`backend_tls.ca` adds to the authorities that Node trusts, instead of replacing them.",
    }),
    cert: setting("backend_tls.cert", kinds.pem, null, { help: "The certificate that the router shows to backends." }),
    key: setting("backend_tls.key", kinds.pem, null, {
      help: "The key of `backend_tls.cert`, if it is in another file.",
    }),
  },
};
