// What the soak's clients choose to do.
import { LONGEST_BODY } from "../../testkit/load/content.js";
import { ENDINGS as WEBSOCKET_ENDINGS } from "../../testkit/load/websockets.js";
import { KB, MB } from "../../testkit/payloads.js";
import { KINDS } from "./apps.js";

/** @typedef {import("../../testkit/random.js").Random} Random */

const LONGEST = [
  [700, 2 * KB],
  [260, 64 * KB],
  [37, MB],
  [3, LONGEST_BODY],
];
const ENDINGS = [
  [85, "whole"],
  [3, "client half-closes"],
  [3, "client resets its upload"],
  [3, "client resets"],
  [2, "app resets unanswered"],
  [2, "app resets"],
  [2, "app half-closes"],
];

/** @type {(random: Random, connection: {isMultiplexed: boolean}) => import("../../testkit/load/requests.js").Plan} */
export function planRequest(random, { isMultiplexed }) {
  const kind = random.pick(KINDS);
  const someLength = () => random.between(2, random.weigh(LONGEST));
  let ending = random.weigh(ENDINGS);
  if (ending === "client half-closes" && isMultiplexed) ending = "whole";
  if (ending === "app half-closes" && kind === "http2") ending = "app resets";
  // Only a stated length shows that a stream of `node:http2` was cut, and nothing shows it of a body that ends at a close.
  const isCutByApp = ending.startsWith("app");
  const unsized = kind === "http2" && isCutByApp ? [] : ["chunked"];
  return {
    host: `${kind}.test`,
    up: ending === "client resets its upload" || random.chance(0.35) ? someLength() : 0,
    down: someLength(),
    isUploadSized: random.chance(0.5),
    framing: kind !== "http2" && !isCutByApp && random.chance(0.04) ? "close" : random.pick(["sized", ...unsized]),
    pause: random.chance(0.3) ? random.between(1, 400) : 0,
    ending,
  };
}

/** @type {(random: Random) => import("../../testkit/load/websockets.js").Plan} */
export function planWebSocket(random) {
  const ending = random.pick(["closed", ...WEBSOCKET_ENDINGS]);
  return { host: random.chance(0.25) ? "tls.test" : "plain.test", ending };
}
