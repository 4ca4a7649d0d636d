import { once } from "node:events";
import { BlockList, createServer, isIPv6 } from "node:net";
import { codeOf, UsageError } from "../../../base/errors.js";

/** The system lets a socket bind these, and then sends from another address. */
const UNUSABLE_SOURCES = new BlockList();
UNUSABLE_SOURCES.addAddress("0.0.0.0");
UNUSABLE_SOURCES.addSubnet("224.0.0.0", 4);
UNUSABLE_SOURCES.addAddress("255.255.255.255");
UNUSABLE_SOURCES.addAddress("::", "ipv6");
UNUSABLE_SOURCES.addSubnet("ff00::", 8, "ipv6");

const NOT_HERE = new Set(["EADDRNOTAVAIL", "EAFNOSUPPORT", "EINVAL"]);

/** Throws `UsageError` for one that connections cannot come from. */
export async function checkSourceAddresses(addresses: readonly string[]): Promise<void> {
  for (const address of addresses) {
    if (!UNUSABLE_SOURCES.check(address, isIPv6(address) ? "ipv6" : "ipv4") && (await isBindable(address))) continue;
    throw new UsageError(
      `source_addresses has ${address}, which is not an address of this machine\n` +
        "Add it to an interface, or take it off the list.",
    );
  }
}

/** The list of interfaces would not do: it lacks 127.0.0.2, and addresses that a local route gives. */
async function isBindable(host: string): Promise<boolean> {
  const server = createServer((socket) => socket.destroy());
  try {
    await once(server.listen({ host, port: 0 }), "listening");
    return true;
  } catch (error) {
    // Having no port to spare is no reason to refuse a reload, which may be what adds more.
    return !NOT_HERE.has(codeOf(error) ?? "");
  } finally {
    server.close();
  }
}
