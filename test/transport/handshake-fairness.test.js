import { once } from "node:events";
import { connect } from "node:net";
import t from "tap";
import { eventually, recordHello, runCases, within } from "../../testkit/index.js";

const STORM = 300;

runCases(t, {
  settings: { timeouts: { request_head: "5m" } },
  http1: {
    async "a tunnel's message overtakes the handshakes that came before it"(t, stage) {
      const { daemon } = stage;
      const hello = await recordHello();
      const { client, peer } = await stage.tunnel();
      const sockets = Array.from({ length: STORM }, () => connect(daemon.tlsPort, "127.0.0.1").on("error", () => {}));
      t.teardown(() => sockets.forEach((socket) => socket.destroy()));
      await Promise.all(sockets.map((socket) => once(socket, "connect")));
      const holds = (count) => () => daemon.worker.clients.clientCount === count;
      await eventually(holds(STORM + 1), "all to be accepted");

      let answered = 0;
      const answers = sockets.map((socket) => once(socket, "data").then(() => answered++));
      // The router shares this thread, so it finds all of these waiting at once.
      for (const socket of sockets) socket.write(hello);
      client.write("\x81\x80mask");
      await peer.read(6);
      t.ok(answered < STORM / 2, `${answered} were answered first`);
      await within(Promise.all(answers), "every handshake to be answered");
      for (const socket of sockets) socket.end();
      await eventually(holds(1), "those that gave up to be let go");
    },
  },
});
