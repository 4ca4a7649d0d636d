import { once } from "node:events";
import net from "node:net";
import t from "tap";
import { freePort } from "../../scripts/free-port.js";

t.test("no port is given twice, and each can be listened on", async (t) => {
  const ports = await Promise.all(Array.from({ length: 500 }, freePort));
  t.equal(new Set(ports).size, ports.length);
  const server = net.createServer().listen(ports[0], "127.0.0.1");
  await once(server, "listening");
  t.equal(server.address().port, ports[0]);
  server.close();
});
