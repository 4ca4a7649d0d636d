import type { TransportName } from "../ipc/worker-messages.js";
import { loadAddon } from "./addon.js";
import { NativeTransport } from "./native/native-transport.js";
import { PortableTransport } from "./portable/portable-transport.js";
import type { Transport, TransportOptions } from "./transport.js";

export function openTransport(name: TransportName, options: TransportOptions): Transport {
  return name === "native" ? new NativeTransport(loadAddon(), options) : new PortableTransport(options);
}
