import { loadAddon } from "./addon.js";
import { NativeTransport } from "./native/native-transport.js";
import { PortableTransport } from "./portable/portable-transport.js";
import type { Transport } from "./transport.js";
import type { TunnelListener } from "./tunnels.js";
import type { TransportName } from "../config/router-settings.js";

export function openTransport(name: TransportName, onTunnelClosed: TunnelListener, mayUseIoUring = true): Transport {
  return name === "native"
    ? new NativeTransport(loadAddon(), onTunnelClosed, mayUseIoUring)
    : new PortableTransport(onTunnelClosed);
}
