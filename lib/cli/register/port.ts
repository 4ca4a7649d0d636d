import { createSocket } from "node:dgram";
import { lookup } from "node:dns/promises";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { endianness } from "node:os";
import { canonicalIp } from "../../base/ip.js";
import type { Target } from "../../config/router-settings.js";

const PROBE_TIMEOUT = 2000;
const ESTABLISHED = "01";
const CLOSE_WAIT = "08";

/** "silent" may be a busy app as well as a dead one. */
export function probe({ host, port }: Target): Promise<"open" | "closed" | "silent"> {
  return new Promise((resolve) => {
    const socket = connect({ host, port, timeout: PROBE_TIMEOUT });
    const end = (result: "open" | "closed" | "silent"): void => {
      socket.destroy();
      resolve(result);
    };
    // With nothing listening, a connection can be given the very port that it dials, and reach itself.
    const isItself = (): boolean => socket.localPort === port && socket.localAddress === socket.remoteAddress;
    socket.on("connect", () => end(isItself() ? "closed" : "open"));
    socket.on("timeout", () => end("silent"));
    socket.on("error", () => end("closed"));
  });
}

/** This machine's address on the way to `host`. Connecting a UDP socket sends nothing. */
export async function addressFacing(host: string): Promise<string> {
  const addresses = await lookup(host, { all: true });
  const { address, family } = addresses.find((one) => one.family === 4) ?? addresses[0];
  if (address === "::1" || address.startsWith("127.")) return "127.0.0.1";
  const socket = createSocket(family === 4 ? "udp4" : "udp6");
  try {
    socket.connect(4222, address);
    await once(socket, "connect");
    return socket.address().address;
  } finally {
    socket.close();
  }
}

/** How many connections on this machine have the app at one end. Null where the system does not say. */
export async function countConnections({ host, port }: Target): Promise<number | null> {
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/net/${name}`, "latin1").catch(() => "")),
  );
  if (!tables[0]) return null;
  const addresses = (await lookup(host, { all: true }).catch(() => [])).map(({ address }) => address);
  const portField = `:${port.toString(16).toUpperCase().padStart(4, "0")}`;

  let count = 0;
  for (const line of tables.join("").split("\n")) {
    if (!line.includes(portField)) continue;
    const [, local, remote, state, queues] = line.trim().split(/\s+/);
    // The router has let go, but the app has yet to read its last bytes, such as a close frame. The FIN counts as one.
    if (state === CLOSE_WAIT && local.endsWith(portField) && parseInt(queues.split(":")[1], 16) > 1) count++;
    if (state !== ESTABLISHED) continue;
    // The far end counts too, for an app whose own sockets are in a container.
    if (local.endsWith(portField) || (remote.endsWith(portField) && addresses.includes(addressIn(remote)))) count++;
  }
  return count;
}

/** The kernel prints an address as 32-bit words in the machine's byte order. */
function addressIn(field: string): string {
  const bytes = Buffer.from(field.split(":")[0], "hex");
  if (endianness() === "LE") bytes.swap32();
  if (bytes.length === 4) return bytes.join(".");
  return canonicalIp(bytes.toString("hex").replace(/(.{4})(?!$)/g, "$1:"));
}
