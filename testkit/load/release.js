import { once } from "node:events";
import { createServer } from "node:http";
import { CheckingApp, NO_TIMEOUTS } from "./app.js";

export const HEALTH_PATH = "/up";
/** The one page that a faulty release gets wrong. */
export const FAULTY_PATH = "/faulty";

/** One version of an app, on two ports. It checks the load, and complains of any that reaches it while it is stopped. */
export class Release {
  /** Requests and WebSockets of the checked load. */
  served = 0;
  open = 0;
  targets = [];
  #isStopped = false;
  #sockets = new Set();
  #complain;

  /**
   * @param {string} name
   * @param {"sound" | "faulty" | "broken"} kind A faulty one passes its health checks, and a broken one answers only 503.
   * @param {(problem: string) => void} complain
   */
  constructor(name, kind, complain) {
    Object.assign(this, { name, kind });
    this.#complain = (problem) => complain(`${name}: ${problem}`);
  }

  /** @param {import("../scope.js").Scope} scope */
  async listen(scope) {
    const app = new CheckingApp(this.name, (id, problem) => this.#complain(`visit ${id}: ${problem}`));
    const checked = app.serve(createServer());
    for (const server of [createServer(NO_TIMEOUTS), createServer(NO_TIMEOUTS)]) {
      server.on("connection", (socket) => this.#sockets.add(socket.on("close", () => this.#sockets.delete(socket))));
      server.on("request", (request, response) => {
        const status = this.#ownStatus(request.url);
        if (status) return void response.writeHead(status, { "X-App": this.name }).end();
        this.#count(request, response);
        checked.emit("request", request, response);
      });
      server.on("upgrade", (request, socket, early) => {
        this.#count(request, socket);
        checked.emit("upgrade", request, socket, early);
      });
      await once(server.listen(0, "127.0.0.1"), "listening");
      scope.teardown(() => (server.close(), this.stop()));
      this.targets.push(`127.0.0.1:${server.address().port}`);
    }
    return this;
  }

  /** Cuts every connection, as a kill would. Its ports stay open, since a retry would hide a request to a closed one. */
  stop() {
    this.#isStopped = true;
    for (const socket of this.#sockets) socket.destroy();
  }

  restart() {
    this.#isStopped = false;
  }

  get #isFit() {
    return !this.#isStopped && this.kind !== "broken";
  }

  #ownStatus(path) {
    if (path === HEALTH_PATH) return this.#isFit ? 200 : 503;
    if (path === FAULTY_PATH) return this.kind === "sound" ? 200 : 500;
    return null;
  }

  #count({ method }, stream) {
    if (!this.#isFit) this.#complain(`a ${method} came while it was ${this.#isStopped ? "stopped" : "broken"}`);
    this.served++;
    this.open++;
    stream.on("close", () => this.open--);
  }
}
