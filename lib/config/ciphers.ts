import { type Cipher, CIPHERS } from "./tls-settings.js";
import { quote } from "./wording.js";

export function cipherCalled(typed: string): Cipher | undefined {
  return CIPHERS.find(({ name, standardName }) => [name, standardName].includes(typed.toUpperCase()));
}

/** The suites to serve, best first. A version that the list leaves out is not turned off, but keeps all of its. */
export function chooseCiphers(
  { ciphers, minVersion }: { ciphers: string[]; minVersion: Cipher["version"] },
  warnings: string[],
  origin = "tls.ciphers",
): Cipher[] {
  const unsupported = ciphers.filter((name) => !cipherCalled(name));
  if (unsupported.length > 0) {
    warnings.push(`${origin}: not supported, and left out: ${unsupported.map(quote).join(", ")}`);
  }
  const named = [...new Set(ciphers.flatMap((name) => cipherCalled(name) ?? []))];
  if (minVersion === "1.3" && named.some(({ version }) => version === "1.2")) {
    warnings.push(`${origin}: the suites of TLS 1.2 are not used, since only TLS 1.3 is served`);
  }
  return [...new Set(["1.3", minVersion])].flatMap((version) => {
    const ofVersion = (cipher: Cipher): boolean => cipher.version === version;
    return (named.some(ofVersion) ? named : CIPHERS).filter(ofVersion);
  });
}
