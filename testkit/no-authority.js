// `acme.directory` is a public authority by default, which no test may reach.

/** Nothing listens there. */
export const CLOSED_DIRECTORY = "https://127.0.0.1:1/directory";

/** Whether flags or the environment turn ACME on. */
export function asksForAcme(args = [], env = {}) {
  return args.some((arg) => String(arg).startsWith("--acme-")) || "ROUTER2G_ACME_EMAIL" in env;
}

/** The keys of a configuration file, with a closed port as the authority unless they name one. */
export function withoutPublicAuthority(settings, isAskedFor = false) {
  if (!isAskedFor && !settings?.acme) return settings;
  return { ...settings, acme: { ...settings?.acme, directory: settings?.acme?.directory ?? CLOSED_DIRECTORY } };
}
