// A backend's process.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { CheckingApp, NO_TIMEOUTS } from "../../testkit/load/app.js";

const { address, ports, cert, key } = JSON.parse(process.argv[2]);

/** @type {(msg: string, fields: object) => void} */
const say = (msg, fields) => console.log(JSON.stringify({ msg, ...fields }));

const app = new CheckingApp(address, (id, problem) => say("wrong", { id, problem }));
const servers = {
  plain: http.createServer(NO_TIMEOUTS),
  tls: https.createServer({ ...NO_TIMEOUTS, cert, key }),
  http2: http2.createServer({ maxSessionMemory: 1000 }),
};
for (const [kind, server] of Object.entries(servers)) {
  await once(app.serve(server).listen(ports[kind] ?? 0, address), "listening");
  ports[kind] = server.address().port;
}
say("listening", { ports });
