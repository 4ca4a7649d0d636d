import t from "tap";
import { TRANSPORTS } from "../../testkit/index.js";
import { assertSpread } from "../system/held-connections.js";

const { skip } = TRANSPORTS.find(({ name }) => name === "native");
for (const workers of [2, 4]) {
  t.test(`6,000 connections spread over ${workers} native workers`, { skip }, (t) => assertSpread(t, workers, 6000));
}
