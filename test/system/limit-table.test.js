// The quick rows of the table of limits, at each limit and just past it. `npm run prove -- limits` runs the rest.
import t from "tap";
import { eachTransport } from "../../testkit/index.js";
import { assertSays, PLAIN } from "../../testkit/limits/edge.js";
import { inStep, startRouter } from "../../testkit/limits/step.js";
import { EDGES, settingsWithoutCase } from "../../testkit/limits/table.js";

const QUICK = Object.values(EDGES).flatMap((edges) => edges.filter(({ isQuick }) => isQuick));

t.jobs = 2;
t.strictSame(settingsWithoutCase(), [], "every limit among the settings has a case");

eachTransport(t, async (t, transport) => {
  const daemon = await startRouter(t, transport);
  for (const edge of QUICK) {
    await daemon.configure(edge);
    const past = async (step) => assertSays(await edge.past(step), edge.says);
    for (const downstream of edge.downstreams ?? [PLAIN]) {
      await t.resolves(inStep(daemon, edge, downstream, edge.under), `${edge.name}, ${downstream.name}: at the limit`);
      await t.resolves(inStep(daemon, edge, downstream, past), `${edge.name}, ${downstream.name}: just past it`);
    }
  }
  const faults = daemon.logs.filter(({ level, msg }) => level >= 50 && !/reload/.test(msg));
  t.strictSame(faults, [], "the router logged no fault of its own");
});
