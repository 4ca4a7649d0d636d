import t from "tap";
import { runMessaging } from "./messaging-run.js";

t.test("pubsub delivers as many messages at each size, as broadcast and as replies", async (t) => {
  const results = await runMessaging(t, "pubsub");
  const steps = ["10 broadcast", "10 request and reply", "20 broadcast", "20 request and reply"];
  t.strictSame(
    results.map(({ contender, clients, phase, delivered }) => `${contender} ${clients} ${phase}: ${delivered}`),
    ["native", "direct"].flatMap((contender) => steps.map((step) => `${contender} ${step}: 40`)),
  );
});
