import { once } from "node:events";
import { codeOf } from "../../../base/errors.js";
import { connectTo } from "../../../transport/portable/addresses.js";
import { sourcesFor } from "../../../proxy/upstream/sources.js";

/** A refused connection shows within one round trip. A timeout proves nothing, and is not reported. */
const TIMEOUT_MS = 100;
const DEAD = new Set(["ECONNREFUSED", "ENOENT", "EHOSTUNREACH", "ENETUNREACH", "EACCES"]);

/** The error if none of `ips` takes a connection on `port`, or else null. Sends nothing, and never rejects. */
export async function deadPortError(ips: readonly string[], port: number, sources: string[]): Promise<string | null> {
  const errors = await Promise.all(ips.map((ip) => connectError(ip, port, sourcesFor(ip, sources).at(0))));
  return errors.length > 0 && errors.every((code) => DEAD.has(code)) ? errors[0] : null;
}

async function connectError(ip: string, port: number, source: string | undefined): Promise<string> {
  const socket = connectTo(ip, port, source).on("error", () => {});
  const timeout = new AbortController();
  // Time out only after the event loop has polled, in case the reply came while the master was busy.
  const timer = setTimeout(() => setImmediate(() => timeout.abort()), TIMEOUT_MS);
  try {
    await once(socket, "connect", { signal: timeout.signal });
    return "";
  } catch (error) {
    return codeOf(error) ?? "";
  } finally {
    clearTimeout(timer);
    socket.destroy();
  }
}
