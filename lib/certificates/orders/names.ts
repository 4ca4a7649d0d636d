const LABEL = "[a-z\\d](?:[a-z\\d-]{0,61}[a-z\\d])?";
/** Two labels or more. The last begins with a letter, which leaves out IP addresses. */
const DNS_NAME = new RegExp(`^(?:\\*\\.)?(?:${LABEL}\\.)+(?=[a-z])${LABEL}$`);
const LOCAL_NAME = /\.(?:localhost|localdomain|local|internal|invalid|arpa)$/;
/** A private authority may serve these. */
const TEST_NAME = /\.(?:test|example)$/;
const LETS_ENCRYPT = /^https:\/\/[^/]+\.letsencrypt\.org\//;
const LONGEST_NAME = 253;

/** Whether the authority at `directory` could issue a certificate for a route's host. */
export function isOrderable(name: string, directory: string): boolean {
  if (name.length > LONGEST_NAME || !DNS_NAME.test(name) || LOCAL_NAME.test(name)) return false;
  return !(TEST_NAME.test(name) && LETS_ENCRYPT.test(directory));
}

export function isWildcard(name: string): boolean {
  return name.startsWith("*.");
}

/** In `domains`, `*.example.com` stands for names at any depth under it. */
export function isListed(name: string, domains: ReadonlySet<string>): boolean {
  for (let dot = name.indexOf("."); dot !== -1; dot = name.indexOf(".", dot + 1)) {
    if (domains.has(`*${name.slice(dot)}`)) return true;
  }
  return domains.has(name);
}

export type DomainOf = (name: string) => string;

/** Loads the public suffix list, by which an authority finds a name's registered domain. */
export async function loadDomainOf(): Promise<DomainOf> {
  const { getDomain } = await import("tldts");
  return (name) => {
    const host = isWildcard(name) ? name.slice(2) : name;
    return getDomain(host, { allowPrivateDomains: true, extractHostname: false }) ?? host;
  };
}
