// Limits on health checks.
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { reloadWith } from "../reloading.js";
import { anotherAddress } from "../addresses.js";
import { many } from "../many.js";
import { assertSays, atMost, FAR, IN_TIME } from "./edge.js";

const TIME = 1000;
const AT_ONCE = 256;
const A_SECOND = 500;
/** Checks start in batches of this many. */
const BATCH = 25;
const FAILED = "an endpoint failed its health checks";

/** Has `count` addresses of the app checked, until the step ends. The app holds each check. */
async function check(step, count, timeout) {
  const { daemon, scope, server, host } = step;
  const addresses = await many(count, (index) => anotherAddress(scope, server, index), 1);
  const routes = [{ uri: host, targets: addresses.map(({ host, port }) => `${host}:${port}`) }];
  const checks = { interval: "100ms", path: "/hold", timeout, failures: 1 };
  // This comes before the addresses are given up, after which they might be another program's.
  scope.teardown(() => reloadWith(daemon, daemon.settings));
  await reloadWith(daemon, { ...daemon.settings, routes, health_checks: checks });
}

async function checkAtOnce(step, count) {
  const arrivals = [];
  step.server.server.on("request", () => arrivals.push(performance.now()));
  const began = performance.now();
  await check(step, count, "1m");
  await step.untilHeld(AT_ONCE);
  const least = (1000 * (AT_ONCE - BATCH)) / A_SECOND;
  assert.ok(arrivals.at(-1) - began >= least, `more than ${A_SECOND} started in a second`);
  await delay(300);
  assert.equal(arrivals.length, AT_ONCE, `${arrivals.length} ran at once`);
  return count === AT_ONCE ? "all run" : `${count - AT_ONCE} put off`;
}

async function leaveUnanswered(step, count) {
  await check(step, count, `${TIME}ms`);
  return `log: ${FAILED}, ${(await step.line({ msg: FAILED, route: step.host })).cause}`;
}

const prepare = (step) => step.daemon.removeRoute(step.host);

/** @type {import("./edge.js").Edge[]} */
export const HEALTH = [
  {
    name: "a slow health check",
    says: "timeout",
    time: TIME,
    prepare,
    async under(step) {
      await check(step, 1, `${TIME}ms`);
      await step.untilHeld(1);
      await delay(TIME * IN_TIME);
      step.release();
      await step.untilHeld(1);
      assert.ok(!step.daemon.logs.slice(step.firstLine).some(({ msg }) => msg === FAILED), "the check failed");
    },
    past: (step) => leaveUnanswered(step, 1),
    far: async (step) => assertSays(await leaveUnanswered(step, FAR), "timeout"),
  },
  atMost(AT_ONCE, {
    name: "health checks at once",
    isQuick: false,
    passes: "all run",
    says: "put off",
    farthest: AT_ONCE * 10,
    prepare,
    attempt: checkAtOnce,
  }),
];
