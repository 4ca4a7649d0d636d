import { Program } from "./processes.js";
import { connect } from "./wire.js";

const LISTEN_AND_FREEZE = `
  const server = require("node:net").createServer().listen({ host: "127.0.0.1", port: 0, backlog: 1 }, () => {
    require("node:fs").writeSync(1, "port " + server.address().port + "\\n");
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  });`;

/** A loopback address that neither accepts nor refuses: a frozen listener whose queue is full. */
export async function startBlackHole(t) {
  const listener = new Program(process.execPath, ["--input-type=commonjs", "--eval", LISTEN_AND_FREEZE]);
  t.teardown(() => listener.close());
  const port = Number((await listener.waitForOutput(/port (\d+)/))[1]);
  // Linux queues one more than the backlog.
  await connect({ port });
  await connect({ port });
  return { host: "127.0.0.1", port, address: `127.0.0.1:${port}` };
}
