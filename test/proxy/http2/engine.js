// Where `node:http2` does what one would not expect.
import t from "tap";
import { probe } from "#lib/processes/master/health/probe";
import { HTTP2_CLEARTEXT_DOWNSTREAM } from "../../../testkit/http2-client.js";
import { startHttp2App } from "../../../testkit/http2-backends.js";
import { FRAME, frame } from "../../../testkit/http2-frames.js";
import { begin, settings } from "../../../testkit/http2-stage.js";
import { DEFAULT_TIMEOUT, runCases } from "../../../testkit/index.js";

/** The engine's own limit is 1,000 for the life of a connection. */
const EMPTY_FRAMES = 1100;
const emptyFrames = (id) => Array.from({ length: EMPTY_FRAMES }, () => frame(FRAME.data, 0, id));

runCases(t, {
  downstreams: [HTTP2_CLEARTEXT_DOWNSTREAM],
  settings: { ...settings, limits: { control_frames: 2 * EMPTY_FRAMES } },
  everyDownstream: {
    async "a backend's empty DATA frames do not add up to the end of its connection"(t, stage) {
      const { call, stream } = await begin(t, stage);
      stream.send(stream.head(200), ...emptyFrames(stream.id), stream.data("whole", true));
      t.equal((await call.response()).body, "whole");
    },

    async "nor do a client's, within limits.control_frames"(t, stage) {
      const { session, call, peer } = await stage.begin({ method: "POST", streaming: true });
      session.write(...emptyFrames(call.id));
      await session.ping();
      peer.respond(200, {}, "whole");
      t.equal((await call.response()).body, "whole");
    },

    async "a client's 1,000 pings in one read are answered, and one more ends its connection"(t, stage) {
      const pings = (count) => Buffer.concat(Array(count).fill(frame(FRAME.ping, 0, 0, "8 bytes.")));
      const [patient, hasty] = await Promise.all([stage.connect(), stage.connect()]);
      await Promise.all([patient.ping(), hasty.ping()]);
      patient.write(pings(999));
      await t.resolves(patient.ping());
      hasty.write(pings(1001));
      await t.resolves(hasty.wire.ended());
    },

    async "SETTINGS may have 32 entries"(t, stage) {
      const entries = (count) => frame(FRAME.settings, 0, 0, Buffer.alloc(6 * count, "00ff00000001", "hex"));
      const session = await stage.connect();
      session.write(entries(32));
      await t.resolves(session.ping());
      session.write(entries(33));
      t.match(await session.goAway(), { text: /too many setting/ });
      await t.resolves(session.wire.ended());
    },
  },
});

t.test("a health check takes an answer with more fields than the engine's usual 128", async (t) => {
  const fields = Object.fromEntries(Array.from({ length: 200 }, (_, index) => [`x-${index}`, "1"]));
  const app = await startHttp2App(t, (_request, response) => response.writeHead(200, fields).end());
  const endpoint = { host: app.host, port: app.port, protocol: "http2" };
  const get = { host: "app.test", path: "/" };
  t.same(await probe({ endpoint, ips: [app.host], sourceAddresses: [], get, timeout: DEFAULT_TIMEOUT }), {
    is: "pass",
  });
});
