// thor, observed. It takes thor's own arguments.
import { Observer } from "./observer.js";

const TIMEOUT_MS = Number(process.env.BENCH_TIMEOUT_MS);

const observer = new Observer();
const totals = { opened: 0, handshakeMs: 0, echoed: 0, latencyMs: 0, wrong: 0 };

// thor has no timeout: it would wait for ever on a connection that hangs.
const watchdog = setTimeout(() => {
  observer.fail(`thor heard nothing for ${TIMEOUT_MS} ms`);
  process.exit(1);
}, TIMEOUT_MS);

function onMessage(message) {
  watchdog.refresh();
  switch (message.type) {
    case "open":
      totals.opened++;
      totals.handshakeMs += message.duration;
      break;
    case "message":
      totals.echoed++;
      totals.latencyMs += message.latency;
      break;
    case "wrong":
      totals.wrong++;
      observer.fail("the echo differs from the message");
      break;
    case "error":
      observer.fail(message.message);
  }
}

observer.run({ tool: "thor/bin/thor", check: "./thor-check.cjs", onMessage, figures: () => totals });
