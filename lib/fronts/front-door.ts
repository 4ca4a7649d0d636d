import type { Proxy } from "../exchange/sides.js";
import { AddressList } from "../routing/address-list.js";
import { Deadlines, type Timed } from "../transport/deadlines.js";

export interface ClientConnection extends Timed {
  /** Take no new request, and close when none is left. */
  drain(): void;
}

/** What a worker's client connections have in common. */
export class FrontDoor {
  /** All but the tunnels, which are the transport's. */
  readonly connections = new Deadlines<ClientConnection>();
  readonly trustedProxies: AddressList;
  isDraining = false;

  constructor(readonly proxy: Proxy) {
    this.trustedProxies = new AddressList(proxy.settings.trustedProxies);
  }

  drain(): void {
    this.isDraining = true;
    for (const connection of this.connections.all()) connection.drain();
  }
}
