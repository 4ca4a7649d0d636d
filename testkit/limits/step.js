import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { eventually, makeCertificate, Stage, startApp, startBus, startDaemon, temporaryDirectory } from "../index.js";
import { filesOf, reloadWith } from "../reloading.js";
import { Scope } from "../scope.js";
import { BUS_PAYLOAD, BUS_SETTINGS } from "./bus.js";

const PIECE = Buffer.alloc(64 * 1024);
const DRIP_MS = 100;

let steps = 0;

/** Starts the daemon that steps run against. It also has its `bus`, and `configure(edge)`, which applies its settings. */
export async function startRouter(scope, transport) {
  const busFile = join(temporaryDirectory(), "nats.conf");
  writeFileSync(busFile, `max_payload: ${BUS_PAYLOAD}\n`);
  const bus = await startBus(scope, { args: ["--config", busFile] });
  const certificate = makeCertificate();
  const settings = {
    transport,
    nats: bus.url,
    bus: BUS_SETTINGS,
    route_ttl: "1h",
    tls: { port: 0, ...filesOf(certificate) },
    backend_tls: { ca: certificate.caFile },
  };
  const daemon = await startDaemon(scope, { certificate, settings });
  await daemon.waitForLog("connected to the bus");
  const configure = (edge) => reloadWith(daemon, (daemon.settings = { ...settings, ...edge.settings }));
  return Object.assign(daemon, { bus, configure });
}

/** Runs `work` in a new step, and then waits until the router has closed all its connections. */
export async function inStep(daemon, edge, downstream, work) {
  try {
    return await Scope.use(async (scope) => {
      const step = new Step(scope, daemon, downstream);
      await step.open();
      await edge.prepare?.(step);
      return await work(step);
    });
  } finally {
    await eventually(async () => (await daemon.status()).workers[0].connections === 0, "connections to end");
  }
}

/** One step's host name, client address and app, so that no step spends another's allowance. */
export class Step extends Stage {
  localAddress = `127.1.${++steps >> 7}.${(steps & 127) + 1}`;
  /** The responses that wait for `release`. */
  held = [];

  /**
   * @param {import("../scope.js").Scope} scope
   * @param {import("../daemon.js").Daemon} daemon with its `bus`, and the `settings` that it runs by
   * @param {object} downstream
   */
  constructor(scope, daemon, downstream) {
    super(scope, scope, daemon, downstream);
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

  /** @param {object} rules for this step's route */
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

  /** @param {object} fields of a line that is logged during this step */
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
