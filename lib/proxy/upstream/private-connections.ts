import type { Endpoint } from "../../routing/backend.js";
import type { Route } from "../../routing/route.js";
import type { ConnectionOwner, IdleConnection } from "../sides.js";

/** Any client can ask for one on any route, and each holds a descriptor. An app whose connection goes asks for a new login. */
const MOST_ROUTES = 8;

/**
 * The backend connections that one client connection has logged in, by NTLM or Negotiate: at most one for each route.
 * They serve nobody else, and end when it does.
 */
export class PrivateConnections implements ConnectionOwner {
  private readonly idle = new Map<string, { endpoint: Endpoint; connection: IdleConnection }>();
  private isClosed = false;

  /** `onLost` is called when a backend has ended one, so that the client learns that its login is over. */
  constructor(readonly onLost: () => void) {}

  /** Where the client is logged in, unless that endpoint has left the route. */
  endpointOn({ key, endpoints }: Route): Endpoint | null {
    const endpoint = this.idle.get(key)?.endpoint;
    return endpoint && endpoints.includes(endpoint) ? endpoint : null;
  }

  /** The route's connection, if it leads to `endpoint`. One that leads elsewhere is closed. */
  take(route: string, endpoint: Endpoint): IdleConnection | null {
    const held = this.idle.get(route);
    this.forget(route);
    if (held?.endpoint === endpoint && held.connection.isStillTrusted(endpoint)) return held.connection;
    held?.connection.close();
    return null;
  }

  keep(route: string, endpoint: Endpoint, connection: IdleConnection): void {
    if (this.isClosed) return connection.close();
    const former = this.idle.get(route);
    if (former) former.endpoint.logins--;
    endpoint.logins++;
    this.idle.set(route, { endpoint, connection });
    for (const [oldest, held] of this.idle) {
      if (this.idle.size <= MOST_ROUTES) break;
      this.forget(oldest);
      held.connection.close();
    }
  }

  /** For one that has failed or ended while it was idle. */
  drop(connection: IdleConnection): void {
    for (const [route, held] of this.idle) if (held.connection === connection) this.forget(route);
    connection.close();
    this.onLost();
  }

  closeAll(): void {
    this.isClosed = true;
    for (const [route, { connection }] of this.idle) {
      this.forget(route);
      connection.close();
    }
  }

  private forget(route: string): void {
    const held = this.idle.get(route);
    if (held) held.endpoint.logins--;
    this.idle.delete(route);
  }
}
