import { connect } from "nats";

const HEARTBEAT_MS = 1000;

/** Keeps registrations alive. It speaks through every node of the bus, so that it is heard while any of them lives. */
export class Publisher {
  #clients = [];
  #standing = new Set();

  /** @type {(scope: import("../../testkit/scope.js").Scope, urls: string[]) => Promise<void>} */
  async start(scope, urls) {
    const options = { ignoreClusterUpdates: true, maxReconnectAttempts: -1, reconnectTimeWait: 200 };
    for (const url of urls) {
      const client = await connect({ servers: url, ...options });
      scope.teardown(() => client.close());
      client.subscribe("router.start", { callback: () => this.#beat() });
      this.#clients.push(client);
    }
    const timer = setInterval(() => this.#beat(), HEARTBEAT_MS);
    scope.teardown(() => clearInterval(timer));
  }

  /** @param {object} registration */
  register(registration) {
    this.#standing.add(JSON.stringify(registration));
    this.#publish("router.register", JSON.stringify(registration));
  }

  /** @param {object} registration */
  unregister(registration) {
    this.abandon(registration);
    this.#publish("router.unregister", JSON.stringify(registration));
  }

  /** @param {object} registration is left to expire */
  abandon(registration) {
    this.#standing.delete(JSON.stringify(registration));
  }

  #beat() {
    for (const message of this.#standing) this.#publish("router.register", message);
  }

  /** @type {(subject: string, message: string) => void} */
  #publish(subject, message) {
    for (const client of this.#clients) client.publish(subject, Buffer.from(message));
  }
}
