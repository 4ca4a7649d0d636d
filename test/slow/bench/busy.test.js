import t from "tap";
import { runTiny } from "../../bench/tiny-run.js";

t.test("busy echoes every message at each size, and reports the growth", async (t) => {
  const { connections, messages, results } = (await runTiny(t, "busy")).data;
  for (const { id, cells } of results) {
    const echoed = cells.map(({ bytes, samples }) => [bytes, samples[0].echoed]);
    t.strictSame(
      echoed,
      [1, 4096].map((bytes) => [bytes, connections * messages]),
      id,
    );
  }
  const [{ cells, growth }, control] = results;
  t.equal(growth.pssMB, (cells[1].pssMB.median / cells[0].pssMB.median - 1) * 100);
  t.strictSame(control.growth, {});
});
