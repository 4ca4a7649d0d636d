// One round of what `npm run prove -- memcheck` runs under valgrind.
import t from "tap";
import { eachTransport } from "../../testkit/transports.js";
import { drive, Stage } from "./awkward/driver.js";

eachTransport(t, async (t, name) => {
  const stage = await Stage.open(name);
  t.teardown(() => stage.close());
  const { scenes, complaints } = await drive(stage, { seed: 1, rounds: 1 });
  t.same(complaints, [], `${scenes} links or tunnels ended at awkward moments leave nothing behind`);
});
