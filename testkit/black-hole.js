import { freeze, Program } from "./processes.js";
import { connect } from "./wire.js";

const LISTEN = `
  const server = require("node:http").createServer((request, response) => response.end("awake"));
  server.listen({ host: "127.0.0.1", port: 0, backlog: 1 }, () => console.log("port " + server.address().port));`;

/** A loopback address that neither accepts nor refuses: a stopped app whose queue is full. After `wake()` it answers. */
export async function startBlackHole(t) {
  const listener = new Program(process.execPath, ["--input-type=commonjs", "--eval", LISTEN]);
  const wake = () => listener.signal("SIGCONT");
  t.teardown(() => listener.close());
  const port = Number((await listener.waitForOutput(/port (\d+)/))[1]);
  await freeze(listener.pid);
  // Linux queues one more than the backlog.
  await connect({ port });
  await connect({ port });
  return { host: "127.0.0.1", port, address: `127.0.0.1:${port}`, wake };
}
