import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const acme = {
  acme: {
    email: setting("acme.email", kinds.email, null, {
      help: "Your address; gets certificates by ACME, and turns TLS on. Setting it accepts the authority's terms.",
      flag: "acme-email",
    }),
    directory: setting("acme.directory", kinds.acmeDirectory, "https://acme-v02.api.letsencrypt.org/directory", {
      help: "The authority's URL.",
      defaultText: "Let's Encrypt",
    }),
    ca: setting("acme.ca", kinds.pem, null, {
      help: "PEM that the HTTPS of `acme.directory` and `acme.fallback` is trusted by.",
      defaultText: "those that Node trusts",
    }),
    eab: setting("acme.eab", kinds.externalAccount, null, {
      help: "External account binding, as `KEY_ID:HMAC_KEY`.",
    }),
    profile: setting("acme.profile", kinds.profile, null, {
      help: "The kind of certificate to ask `acme.directory` for, such as `shortlived`.",
    }),
    fallback: setting("acme.fallback", kinds.acmeDirectory, null, {
      help: "The URL of a second authority, for when the first is down, refuses or limits orders.",
    }),
    fallbackEab: setting("acme.fallback_eab", kinds.externalAccount, null, {
      help: "External account binding for `acme.fallback`.",
    }),
    domains: setting("acme.domains", kinds.domains, [], {
      help: "Names from the bus that may be ordered. `*.example.com` allows any name under it.",
    }),
    ask: setting("acme.ask", kinds.askUrl, null, {
      help: "A URL that is asked about other names from the bus, with `?domain=NAME`. A 2xx allows the name.",
    }),
    dnsHook: setting("acme.dns_hook", kinds.command, null, {
      help: "A command that sets and clears a TXT record, for wildcards.",
    }),
    accountLimit: setting("acme.account_limit", kinds.count, 300, {
      help: "The authority's limit on an account's new orders in 3 hours.",
    }),
    domainLimit: setting("acme.domain_limit", kinds.count, 50, {
      help: "The authority's limit on a registered domain's new certificates in 7 days.",
    }),
  },
};
