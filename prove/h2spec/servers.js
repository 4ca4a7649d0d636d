import { haproxy } from "../../bench/contenders/haproxy.js";
import { nginx } from "../../bench/contenders/nginx.js";
import { freePorts, MeasuredProgram } from "../../bench/harness/program.js";
import { startDaemon } from "../../testkit/daemon.js";
import { temporaryDirectory } from "../../testkit/files.js";

/**
 * What every server is started with.
 * @typedef {object} Setting
 * @property {import("../../testkit/scope.js").Scope} scope
 * @property {{name: string, address: string}} app which answers with its name
 * @property {{cert: string, key: string}} certificate its files
 */

/**
 * @typedef {object} Server
 * @property {number} port
 * @property {number} tlsPort
 * @property {string} [version]
 * @property {import("../../testkit/daemon.js").Daemon} [router]
 */

/** h2spec cannot be told to send another. */
const HOST = "127.0.0.1";

/**
 * @param {"native" | "portable"} transport
 * @param {Setting} setting
 * @returns {Promise<Server>}
 */
async function startRouter(transport, { scope, app, certificate: { cert, key } }) {
  const router = await startDaemon(scope, { transport, certificate: { certFile: cert, keyFile: key } });
  await router.addRoute(HOST, app.address);
  return { port: router.port, tlsPort: router.tlsPort, router };
}

/**
 * @param {import("../../bench/contenders/index.js").Contender} contender
 * @param {Setting} setting
 * @returns {Promise<Server>}
 */
async function startPeer(contender, { scope, app, certificate }) {
  const version = await contender.install();
  const [port, tlsPort] = await freePorts(2);
  const launch = (command) => {
    const program = new MeasuredProgram(contender.name, command);
    scope.teardown(() => program.stop());
    return program;
  };
  const size = { connections: 1000, workers: 1, cores: 1, routes: 0 };
  const folder = temporaryDirectory();
  await contender.start({
    host: HOST,
    port,
    tlsPort,
    backends: [app.address],
    folder,
    launch,
    ...size,
    ...certificate,
  });
  return { port, tlsPort, version };
}

/** @type {Record<string, (setting: Setting) => Promise<Server>>} */
export const SERVERS = {
  native: (setting) => startRouter("native", setting),
  portable: (setting) => startRouter("portable", setting),
  nginx: (setting) => startPeer(nginx, setting),
  haproxy: (setting) => startPeer(haproxy, setting),
};
