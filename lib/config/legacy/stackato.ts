// The settings of Stackato's router: those that `kato config` holds, and config/local.json.
import { scalar } from "../kinds.js";
import { literalHeader } from "../placeholders.js";
import { quote } from "../wording.js";
import { ciphers, EVERY_ADDRESS, ignored, readElsewhere, timeLimit, whenOn } from "./rules.js";
import { NGINXS_WAY_IN, ROUTER_2012 } from "./router-2012.js";
import { refuseUnknownAclKeys, translateAcl } from "./stackato-acl.js";
import type { OldFormat, Translation } from "./translation.js";

const frameOption = scalar({
  what: "a value for X-Frame-Options",
  mend: "Give DENY, SAMEORIGIN, or ALLOW_FROM and a URI.",
  parse: (text) => {
    if (/^(?:off|false|no|none)$/i.test(text)) return "";
    if (/^(?:deny|sameorigin)$/i.test(text)) return text.toUpperCase();
    const uri = /^allow[_-]from\s+(\S+)$/i.exec(text)?.[1];
    return uri ? `ALLOW-FROM ${uri}` : null;
  },
});

export const STACKATO: OldFormat = {
  title: "Stackato's settings",
  wrapper: "router2g",
  keys: {
    // It took the place of the 2012 router, on the same platform.
    ...ROUTER_2012.keys,
    port: publicPort,
    client_inactivity_timeout: timeLimit("timeouts.client", "timeouts.client_idle"),
    backend_inactivity_timeout: timeLimit("timeouts.response"),
    prevent_x_spoofing: preventSpoofing,
    session_affinity: whenOn("sticky.cookies", ["JSESSIONID", "SESSIONID", "PHPSESSID"]),
    x_frame_options: frameOptions,
    sslCertFile: "tls.cert",
    sslKeyFile: "tls.key",
    "ssl.cert_file_path": "tls.cert",
    "ssl.key_file_path": "tls.key",
    "ssl.cipher_suite": ciphers,
    "ssl.secure_options": secureOptions,
    "acl.enabled": translateAcl,
    "acl.rules": readElsewhere,
    "acl.use_x_forwarded_for": "access.use_forwarded_for",
    appOnlyRouter: appOnly,
    ...ignored("give each alias a static route to the API endpoint", "cluster_endpoint_aliases"),
  },
  switches: { ...ROUTER_2012.switches, "acl.enabled": ["acl.rules", "acl.use_x_forwarded_for"] },
  defaults: () => ({
    port: "80",
    "tls.port": "443",
    expired_route_time: "0s",
    "component.varz": "2012",
    "status.announce_password": "on",
    "request_headers.set": REAL_IP,
    "access.use_forwarded_for": "off",
    "timeouts.client": "1200s",
    "timeouts.client_idle": "1200s",
    "timeouts.response": "1200s",
  }),
  finish: refuseUnknownAclKeys,
};

function publicPort(old: Translation, key: string): void {
  if (old.has("sock") || old.has("inet")) old.ignore(key, NGINXS_WAY_IN);
  else old.copy(key, "port");
}

const REAL_IP = { "X-Real-IP": "{{client}}" };

function preventSpoofing(old: Translation, key: string): void {
  old.copy(key, "trusted_proxies", old.isOn(key) ? [] : EVERY_ADDRESS);
  old.imply(key, "request_headers.set", old.isOn(key) ? REAL_IP : {});
}

function frameOptions(old: Translation, key: string): void {
  const value = old.read(key, frameOption);
  if (value) old.copy(key, "response_headers.add", { "X-Frame-Options": literalHeader(value) });
}

function appOnly(old: Translation, key: string): void {
  if (!old.isOn(key)) return;
  old.refuse(
    key,
    "router2g cannot tell which route is the API endpoint, and would serve it\n" +
      "Shut its host with a static route that has access.deny, and turn this off in a --config file right after this one.",
  );
}

const ALWAYS_IN_FORCE = /^SSL_OP_(?:NO_(?:SSLv[23]|TLSv1|TLSv1_1|COMPRESSION|RENEGOTIATION)|CIPHER_SERVER_PREFERENCE)$/;

function secureOptions(old: Translation, key: string): void {
  for (const option of String(old.raw(key)).match(/\w+/g) ?? []) {
    if (option === "SSL_OP_NO_TLSv1_2") old.copy(key, "tls.min_version", "1.3");
    else if (!ALWAYS_IN_FORCE.test(option))
      old.refuse(key, `router2g cannot apply ${quote(option)}\nRemove it; docs/tls.md says what is served.`);
  }
}
