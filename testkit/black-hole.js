import { freeze, Program } from "./processes.js";
import { connect } from "./wire.js";

const LISTEN_AND_STOP = `
  const server = require("node:http").createServer((request, response) => response.end("awake"));
  server.listen({ host: "127.0.0.1", port: 0, backlog: 1 }, () => {
    require("node:fs").writeSync(1, "port " + server.address().port + "\\n");
    process.kill(process.pid, "SIGSTOP");
  });`;

/** A loopback address that neither accepts nor refuses: a stopped app whose queue is full. After `wake()` it answers. */
export async function startBlackHole(t) {
  const listener = new Program(process.execPath, ["--input-type=commonjs", "--eval", LISTEN_AND_STOP]);
  const wake = () => listener.signal("SIGCONT");
  t.teardown(() => listener.close());
  const port = Number((await listener.waitForOutput(/port (\d+)/))[1]);
  // It says its port before it stops, and a SIGCONT between the two would be lost.
  await freeze(listener.pid);
  // Linux queues one more than the backlog.
  await connect({ port });
  await connect({ port });
  return { host: "127.0.0.1", port, address: `127.0.0.1:${port}`, wake };
}
