// Binds and closes its ports in gorouter's order, and has no other part of it.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { closedPort, listen } from "./backends.js";
import { Node } from "./legacy-stack.js";

/** A node whose legacy stack is the stand-in. Times are in milliseconds; `lag` is how much later than its file says it binds. */
export class GorouterNode extends Node {
  /** What went wrong for the stand-in, as a real one would log it before it exits. */
  fatal = [];
  /** Responses to `/stream`, which stay open. */
  streams = [];
  #run = null;

  static async start(t, bus, name, times) {
    const node = new GorouterNode(t, bus, name);
    Object.assign(node, { times, routesPort: closedPort(t).port });
    const answer = ({ url }, response) => {
      void (url === "/start" ? node.#launch(times.startDelay + times.lag) : node.#drain());
      response.end();
    };
    const control = await listen(t, http.createServer(answer), {});
    const call = (path) => `curl -fsS --noproxy '*' http://${control.address}${path}`;
    node.commands = { prepare: "true", start: call("/start"), stop: call("/drain") };
    node.script();
    const file = {
      port: node.port,
      status: { host: "127.0.0.1", port: node.statusPort, user: "u", pass: "p", routes: { port: node.routesPort } },
      start_response_delay_interval: `${times.startDelay}ms`,
      drain_wait: `${times.drainWait}ms`,
      drain_timeout: `${times.drainTimeout}ms`,
    };
    writeFileSync(join(node.directory, "gorouter.yml"), JSON.stringify(file));
    t.teardown(() => node.crash());
    await node.#launch(0);
    return node;
  }

  get isRunning() {
    return this.#run !== null;
  }

  /** The status of `/health`, or what went wrong. */
  health() {
    return new Promise((resolve) => {
      const options = { host: "127.0.0.1", port: this.statusPort, path: "/health", agent: false };
      http.get(options, (answer) => resolve(answer.resume().statusCode)).on("error", (error) => resolve(error.code));
    });
  }

  crash() {
    for (const server of this.#run?.servers ?? []) server.close().closeAllConnections();
    this.#run = null;
  }

  async #launch(delay) {
    if (this.#run) return;
    const run = (this.#run = { servers: [], isHealthy: false });
    const bind = async (port, handler) => {
      run.servers.push(http.createServer(handler).listen(port, "127.0.0.1"));
      await once(run.servers.at(-1), "listening");
    };
    const health = (_request, response) => response.writeHead(run.isHealthy ? 200 : 503).end();
    const proxy = (request, response) => {
      if (!request.headers.host) return health(request, response);
      response.writeHead(200, { "X-Stack": "legacy" });
      if (request.url !== "/stream") return response.end("app");
      response.flushHeaders();
      this.streams.push(response);
    };
    try {
      await bind(this.routesPort, health);
      await bind(this.statusPort, health);
      await sleep(delay, null, { ref: false });
      if (this.#run !== run) return;
      await bind(this.port, proxy);
      run.isHealthy = true;
    } catch (error) {
      this.fatal.push(error.message);
      this.crash();
    }
  }

  async #drain() {
    const run = this.#run;
    if (!run?.isHealthy) return;
    run.isHealthy = false;
    await sleep(this.times.drainWait);
    const proxy = run.servers.at(-1);
    const drained = new Promise((resolve) => net.Server.prototype.close.call(proxy, resolve));
    await Promise.race([drained, sleep(this.times.drainTimeout, null, { ref: false })]);
    if (this.#run === run) this.crash();
  }
}
