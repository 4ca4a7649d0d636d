import t from "tap";
import { onEveryTick, resumeTicks, slowTicksWhile, ticks } from "#lib/base/ticks";
import { startApp } from "../../../testkit/index.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import { eachTransport } from "../../../testkit/transports.js";
import { eventually } from "../../../testkit/waiting.js";

let onTick = () => {};
onEveryTick(() => onTick());
const nextTick = () => new Promise((resolve) => (onTick = resolve));
// The ticks belong to the process.
t.jobs = 1;

eachTransport(t, async (t, transport) => {
  const router = await startRouter(t, { transport, settings: { timeouts: { backend_idle: "100ms" } } });
  await router.addRoute("a.test", await startApp(t));
  resumeTicks();
  slowTicksWhile(() => router.worker.isIdle);
  await eventually(() => ticks.areSlow, "the ticks of an idle worker to slow");

  const client = await router.connect();
  client.socket.write("GET / HTTP/1.1\r\nHost: a.test\r\n\r\n");
  await eventually(() => !router.worker.isIdle, "the connection to be accepted");
  t.notOk(ticks.areSlow, "a connection resumes them at once");
  await nextTick();
  t.notOk(router.worker.isIdle);

  client.socket.destroy();
  await eventually(() => router.worker.isIdle, "the pooled connection to close");
  t.notOk(ticks.areSlow, "the last counts are reported at the usual pace");
});
