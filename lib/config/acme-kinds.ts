import { domainToASCII } from "node:url";
import { MASK, maskUrl } from "./addresses.js";
import { listOf, scalar } from "./kinds.js";

export const email = scalar({
  what: "an email address",
  mend: "Give one that the authority can write to, such as ops@example.com.",
  parse: (text) => (/^[\w.+'=-]+@[a-z\d-]+(?:\.[a-z\d-]+)+$/i.test(text) ? text : null),
});

function parseUrl(text: string, protocols: string[]): string | null {
  return URL.canParse(text) && protocols.includes(new URL(text).protocol) ? new URL(text).href : null;
}

export const acmeDirectory = scalar({
  what: "an ACME directory",
  mend: "Give the authority's https:// URL, with no password in it.",
  parse: (text) => (text.includes("@") ? null : parseUrl(text, ["https:"])),
});

export const askUrl = scalar({
  what: "a URL",
  mend: "Give one such as http://127.0.0.1:9000/allowed.",
  parse: (text) => parseUrl(text, ["http:", "https:"]),
  // The router sends no header of the operator's, so a token for the service goes in the query.
  show: (url) => maskUrl(url).replace(/\?.*/, `?${MASK}`),
});

export const domains = listOf(
  scalar({
    what: "a domain",
    mend: "Write it as shop.example.com, or as *.example.com for any name under it.",
    parse: (text) => {
      const name = domainToASCII(text).replace(/\.$/, "");
      return /^(?:\*|[a-z\d-]+)(?:\.[a-z\d-]+)+$/.test(name) ? name : null;
    },
  }),
);

export const externalAccount = scalar({
  what: "an external account",
  mend: "Write the two values from the authority as KEY_ID:HMAC_KEY.",
  parse: (text) => {
    const found = /^(\S+):([\w+/-]{16,})=*$/.exec(text);
    return found && { keyId: found[1], hmacKey: found[2].replaceAll("+", "-").replaceAll("/", "_") };
  },
  show: () => MASK,
  secret: true,
});

export const profile = scalar({
  what: "the name of a profile",
  mend: "Give one that the authority lists, such as shortlived.",
  parse: (text) => (/^[\w.-]+$/.test(text) ? text : null),
});

/** It is masked, since a token for the DNS provider may be among its arguments. */
export const command = scalar({
  what: "a command",
  mend: "Give one line for the shell, such as /etc/router2g/dns-hook.",
  parse: (text) => (/^.+$/.test(text) ? text : null),
  show: () => MASK,
  secret: true,
});
