import { existsSync } from "node:fs";
import { join } from "node:path";
import { ROOT } from "./files.js";

const hasAddon = existsSync(join(ROOT, "native", "router2g.node"));

/** Each is `{ name, skip }`, where `skip` is false or the reason why it cannot run here. */
export const TRANSPORTS = [
  { name: "native", skip: !hasAddon && "native/router2g.node is missing: `npm run build` says why" },
  { name: "portable", skip: false },
];

/** Runs `body(t, transport)` as a subtest for each transport. */
export function eachTransport(t, body) {
  for (const { name, skip } of TRANSPORTS) {
    if (skip) console.error(`SKIPPED on the ${name} transport: ${skip}`);
    t.test(`${name} transport`, { skip }, (t) => body(t, name));
  }
}
