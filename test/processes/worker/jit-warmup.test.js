import t from "tap";
import { DEFAULT_SETTINGS, proxySettings } from "#lib/config/router-settings";
import { TunnelCounters } from "#lib/observe/tunnel-counters";
import { warmUpJit } from "#lib/processes/worker/jit-warmup/jit-warmup";
import { temporaryDirectory, TRANSPORTS } from "../../../testkit/index.js";

const [{ skip }] = TRANSPORTS;
const LONGER_THAN_A_ROUND_MS = 600;
const HOUR = 3_600_000;

t.test("a warm-up survives a stall that leaves a tunnel open past its round", { skip }, async (t) => {
  const { open, close } = TunnelCounters.prototype;
  const now = performance.now.bind(performance);
  let [opened, closed] = [0, 0];
  TunnelCounters.prototype.open = function (...place) {
    if (opened++ === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, LONGER_THAN_A_ROUND_MS);
    return open.apply(this, place);
  };
  TunnelCounters.prototype.close = function (summary) {
    closed++;
    close.call(this, summary);
  };
  // Its time is up once a tunnel has closed, which spares the other rounds.
  performance.now = () => now() + (closed > 0 ? HOUR : 0);

  const { transport } = await warmUpJit({
    transport: "native",
    isAlone: true,
    proxy: proxySettings(DEFAULT_SETTINGS),
    tls: null,
    backendTls: { ca: null, identity: null },
    accessLog: { to: "off" },
    tunnels: { directory: temporaryDirectory(), generation: 1, drainTimeout: 1000 },
  });
  t.same([closed, transport.tunnels.size, transport.openLinks()], [opened, 0, 0]);
});
