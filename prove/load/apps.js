import { fileURLToPath } from "node:url";
import { Program } from "../../testkit/processes.js";

const ENTRY = fileURLToPath(new URL("app.js", import.meta.url));

/** How the router speaks to a backend. Each kind has a steady route, `KIND.test`, which leads to every app. */
export const KINDS = ["plain", "tls", "http2"];

/** A backend on a loopback address of its own, which names it. It can be started again on the same ports. */
export class App {
  ports = {};
  /** @type {Program[]} */
  #lives = [];
  #certificate;

  /**
   * @param {string} address
   * @param {{cert: string, key: string}} certificate
   */
  constructor(address, { cert, key }) {
    this.address = address;
    this.#certificate = { cert, key };
  }

  get pid() {
    return this.#lives.at(-1).pid;
  }

  /** @returns {string[]} what it was sent wrongly, and any crash of its own */
  get complaints() {
    return this.#lives.flatMap(({ logs, stderr }) => [
      ...logs.filter(({ msg }) => msg === "wrong").map(({ id, problem }) => `visit ${id}, at the app: ${problem}`),
      ...(stderr ? [`the app at ${this.address} printed: ${stderr.slice(0, 500)}`] : []),
    ]);
  }

  async start() {
    const { address, ports } = this;
    const program = new Program(process.execPath, [ENTRY, JSON.stringify({ address, ports, ...this.#certificate })]);
    this.#lives.push(program);
    this.ports = (await program.waitForLog("listening")).ports;
  }

  async kill() {
    await this.#lives.at(-1)?.close();
  }

  /** @type {(kind: string, uri?: string) => object} a message for the bus */
  registration(kind, uri = `${kind}.test`) {
    const port = this.ports[kind];
    const reach = kind === "tls" ? { tls_port: port, server_cert_domain_san: "localhost" } : { port };
    return { host: this.address, ...reach, protocol: kind === "http2" ? "http2" : "http1", uris: [uri] };
  }
}
