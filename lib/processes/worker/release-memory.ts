import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { NativeTransport } from "../../transport/native/native-transport.js";
import type { Transport } from "../../transport/transport.js";

/** V8 frees the memory of buffers on another thread. */
const FREEING_MS = 200;

/** Gives back what has just become garbage. A worker with little to do might never collect it. */
export function releaseMemory(transport: Transport): void {
  setFlagsFromString("--expose-gc");
  (runInNewContext("gc") as () => void)();
  if (transport instanceof NativeTransport) setTimeout(() => transport.addon.releaseFreeMemory(), FREEING_MS).unref();
}
