import t from "tap";
import { runMessaging } from "./messaging-run.js";

t.test("fanout delivers to every client of every room, by both transports", async (t) => {
  const paced = (await runMessaging(t, "fanout")).filter(({ phase }) => phase === "paced");
  t.strictSame(
    paced.map(({ contender, series, delivered }) => `${contender}, ${series}: ${delivered}`),
    [
      "native, 4 rooms, WebSocket: 40",
      "native, 4 rooms, long polling: 40",
      "direct, 4 rooms, WebSocket: 40",
      "direct, 4 rooms, long polling: 40",
    ],
  );
});
