import { eventually, Stage, startApp } from "../../../testkit/index.js";
import { reloadWith } from "../../../testkit/reloading.js";

const PIECE = Buffer.alloc(64 * 1024);
const DRIP_MS = 100;

let scenes = 0;

/** One step's host name, client address and app, so that no step spends another's allowance. */
export class Scene extends Stage {
  localAddress = `127.1.${++scenes >> 7}.${(scenes & 127) + 1}`;
  /** The responses that wait for `release`. */
  held = [];

  /**
   * @param {import("../../scope.js").Scope} scope
   * @param {import("../../../testkit/daemon.js").Daemon} daemon with its `bus`, and the `settings` that it runs by
   * @param {object} front
   */
  constructor(scope, daemon, front) {
    super(scope, scope, daemon, front);
    this.scope = scope;
    this.firstLine = daemon.logs.length;
  }

  /** The app holds `/hold`, `/begun` after a byte, and `/drip` with a byte now and then. It never ends `/endless`. */
  async open() {
    const handler = (request, response) => {
      if (["/hold", "/begun", "/drip"].includes(request.url)) this.held.push(response);
      if (request.url === "/drip") drip(response);
      else if (request.url === "/begun") begin(response);
      else if (request.url === "/endless") pour(response);
      else if (request.url !== "/hold") request.resume().on("end", () => response.end("ok"));
    };
    this.server = await startApp(this.scope, { handler });
    await this.route(this.server);
  }

  /** @param {object} rules for this scene's route */
  rule(rules) {
    const routes = [{ uri: this.host, targets: this.server.address, ...rules }];
    return reloadWith(this.daemon, { ...this.daemon.settings, routes });
  }

  connect(options) {
    return super.connect({ ...options, localAddress: this.localAddress });
  }

  /** Unlike `fetch`, it leaves the connection open, so that all of a large request goes on coming. */
  async ask(request) {
    return (await this.send(request)).head();
  }

  /** @param {number} count */
  untilHeld(count) {
    return eventually(() => this.held.length >= count, `${count} requests at the app`);
  }

  release() {
    for (const response of this.held.splice(0)) response.end();
  }

  /** @param {object} fields of a line that is logged during this scene */
  line(fields) {
    return this.daemon.waitForLog(fields, { from: this.firstLine });
  }
}

function begin(response) {
  response.setHeader("Content-Type", "text/plain").write(".");
}

function drip(response) {
  begin(response);
  const timer = setInterval(() => response.writableEnded || response.write("."), DRIP_MS);
  response.on("close", () => clearInterval(timer));
}

function pour(response) {
  while (response.write(PIECE));
  response.once("drain", () => pour(response));
}
