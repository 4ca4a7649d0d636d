// What the tests of battle and slam share.
import { once } from "node:events";
import { Testbed } from "../../../bench/harness/testbed.js";
import { fromNpm } from "../../../bench/harness/tools.js";
import { Stage } from "../../../bench/tools/stage.js";

/** Gives `measure` a stage on which `server` stands where the proxy would. */
export async function withFaultyProxy(app, server, measure) {
  await fromNpm();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const onTestbed = async (testbed) => {
    const stage = await Stage.start(testbed, "direct", app, 10);
    Object.assign(stage.proxy.site, { addresses: [`127.0.0.1:${server.address().port}`], host: "app.bench.test" });
    return measure(stage);
  };
  return Testbed.use(onTestbed, { backends: 0 }).finally(() => server.close());
}
