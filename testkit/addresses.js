import { createServer } from "node:net";
import { listen } from "./index.js";

/**
 * One more address of an app, on loopback.
 * @param {import("./scope.js").Scope} scope
 * @param {{server: import("node:http").Server}} app
 * @param {number} index
 * @returns {Promise<{host: string, port: number}>}
 */
export async function anotherAddress(scope, app, index) {
  const server = createServer((socket) => app.server.emit("connection", socket));
  const { host, port } = await listen(scope, server, { host: `127.2.${index >> 7}.${(index & 127) + 1}` });
  return { host, port };
}
