import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { encodePlan, Load } from "./load.js";
import { chooseCores } from "./machine.js";
import { endProgramsOnExit, freePorts, Program } from "./program.js";
import { buildTraffic, makeCertificate } from "./tools.js";

export const HOST = "app.bench.test";

/**
 * What a contender is given to start with.
 * @typedef {object} Site
 * @property {string} folder empty, and its own
 * @property {string} host the one name that it routes
 * @property {number} port
 * @property {number} tlsPort
 * @property {string} backend address and port
 * @property {string} cert
 * @property {string} key
 * @property {number} connections the most client connections that it must hold
 * @property {(command: string[], env?: object) => Program} launch
 */

/** @typedef {{name: string, program: Program, site: Site, jit: boolean}} Proxy */

/** @type {Promise<{traffic: string, scratch: string, certificate: {cert: string, key: string}}> | undefined} */
let prepared;

async function prepare() {
  endProgramsOnExit();
  const scratch = mkdtempSync(join(tmpdir(), "router2g-bench-"));
  process.on("exit", () => rmSync(scratch, { recursive: true, force: true, maxRetries: 3 }));
  return { scratch, traffic: await buildTraffic(), certificate: await makeCertificate(scratch) };
}

/** A fresh backend, and whatever a measurement starts around it. */
export class Testbed {
  cores = chooseCores();
  backendPort = 0;
  /** @type {Program[]} */
  #programs = [];
  #shared;

  /**
   * Stops everything on the testbed once `measure` has ended.
   * @template T
   * @param {(testbed: Testbed) => Promise<T>} measure
   * @returns {Promise<T>}
   */
  static async use(measure) {
    const testbed = new Testbed();
    testbed.#shared = await (prepared ??= prepare());
    try {
      const backend = testbed.launch("the backend", [testbed.#shared.traffic, "backend"], { core: testbed.cores.load });
      testbed.backendPort = JSON.parse(await backend.nextLine()).port;
      return await measure(testbed);
    } finally {
      // Last first: with its clients gone, a proxy has nothing to drain.
      for (const program of testbed.#programs.toReversed()) await program.stop();
    }
  }

  /**
   * @param {string} name
   * @param {string[]} command
   * @param {{core?: number, env?: object}} [options]
   * @returns {Program}
   */
  launch(name, command, options) {
    const program = new Program(name, command, options);
    this.#programs.push(program);
    return program;
  }

  /**
   * @param {import("../contenders/index.js").Contender} contender
   * @param {{connections?: number, pinned?: boolean}} [options]
   * @returns {Promise<Proxy>}
   */
  async startProxy(contender, { connections = 1000, pinned = true } = {}) {
    const [port, tlsPort] = await freePorts(2);
    const core = pinned ? this.cores.proxy : undefined;
    const site = {
      ...{ host: HOST, port, tlsPort, connections, ...this.#shared.certificate },
      folder: mkdtempSync(join(this.#shared.scratch, "site-")),
      backend: `127.0.0.1:${this.backendPort}`,
      launch: (command, env) => this.launch(contender.name, command, { core, env }),
    };
    return { name: contender.name, jit: contender.jit, site, program: await contender.start(site) };
  }

  /**
   * @param {Proxy} proxy
   * @param {import("./load.js").Plan} plan
   * @returns {Load}
   */
  startLoad({ site }, plan) {
    const command = [this.#shared.traffic, "load", encodePlan(plan, site)];
    return new Load(this.launch("the load", command, { core: this.cores.load }));
  }
}
