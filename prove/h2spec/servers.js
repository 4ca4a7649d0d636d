import { readFileSync } from "node:fs";
import http2 from "node:http2";
import { haproxy } from "../../bench/contenders/haproxy.js";
import { nginx } from "../../bench/contenders/nginx.js";
import { freePorts, MeasuredProgram } from "../../bench/harness/program.js";
import { listen } from "../../testkit/backends.js";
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

/**
 * @param {Setting} setting
 * @returns {Promise<Server>} the engine alone, which answers as the app does
 */
async function startEngine({ scope, app, certificate }) {
  // With no limit of streams, h2spec skips a case.
  const options = { settings: { maxConcurrentStreams: 100 } };
  const identity = { cert: readFileSync(certificate.cert), key: readFileSync(certificate.key) };
  const answer = (request, response) => request.resume().on("end", () => response.end(app.name));
  const plain = await listen(scope, http2.createServer(options, answer), {});
  const secure = await listen(scope, http2.createSecureServer({ ...options, ...identity }, answer), {});
  return { port: plain.port, tlsPort: secure.port, version: `nghttp2 ${process.versions.nghttp2}` };
}

/** @type {Record<string, (setting: Setting) => Promise<Server>>} */
export const SERVERS = {
  native: (setting) => startRouter("native", setting),
  portable: (setting) => startRouter("portable", setting),
  "node:http2": startEngine,
  nginx: (setting) => startPeer(nginx, setting),
  haproxy: (setting) => startPeer(haproxy, setting),
};
