import t from "tap";
import { TRANSPORTS } from "../../../testkit/transports.js";
import { runTiny } from "../../bench/tiny-run.js";

t.test("every bystander is served beside every burden", async (t) => {
  const { name } = TRANSPORTS.find(({ skip }) => !skip);
  const [none, ...burdened] = (await runTiny(t, "overload", ["--contenders", name])).data.results;
  t.equal(burdened.length, 6);
  for (const { name, bursts } of [none, ...burdened]) {
    t.strictSame(
      bursts.map(({ operations }) => operations > 0),
      [true, true, true],
      name,
    );
  }
  t.equal(burdened[2].burden, "20 requests wait");
});
