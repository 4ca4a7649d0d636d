import type { TlsIdentity } from "../../config/tls-settings.js";

/** What an authority asks a router to show for a name, which is in lower case. */
export type Challenge =
  | { type: "http-01"; name: string; token: string; keyAuthorization: string }
  | { type: "tls-alpn-01"; name: string; identity: TlsIdentity };
