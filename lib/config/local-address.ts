import { networkInterfaces } from "node:os";

/** The address that others on the platform can reach this machine at, as far as can be told. */
export function localAddress(bind: string | null): string {
  if (bind !== null && bind !== "0.0.0.0" && bind !== "::") return bind;
  try {
    const addresses = Object.values(networkInterfaces()).flat();
    return addresses.find((one) => one?.family === "IPv4" && !one.internal)?.address ?? "127.0.0.1";
  } catch {
    // A sandbox may forbid the netlink socket that this takes.
    return "127.0.0.1";
  }
}
