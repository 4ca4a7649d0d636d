import { setTimeout as delay } from "node:timers/promises";
import { HTTP1_DOWNSTREAMS } from "../../testkit/downstreams.js";
import { Connection, expectStatus, targetOf } from "../../testkit/load/connection.js";
import { BodyCheck, downloadOf, Wrong } from "../../testkit/load/content.js";
import { DEFAULT_TIMEOUT } from "../../testkit/waiting.js";

const POLL_MS = 100;
let routesMade = 0;

/**
 * @param {import("./load.js").Actor} actor
 * @param {string} host
 * @param {import("./apps.js").App} app the only one that may answer
 * @returns {Promise<"served" | "expired" | "absent" | undefined>} nothing if the request failed
 */
async function stateOf({ platform, outcomes }, host, app) {
  const connection = new Connection(HTTP1_DOWNSTREAMS[0], outcomes);
  if (!(await connection.open(platform.daemon))) return undefined;
  const plan = { host, up: 0, down: 100, framing: "sized" };
  let answer;
  await connection.visit("request, on a passing route", plan, async (visit) => {
    const call = connection.session.send({ host, target: targetOf(visit.id, plan) });
    const head = await connection.headOf(visit, call);
    const isEmpty = head.status === 503 && head.fields.get("x-cf-routererror") === "no_endpoints";
    if (head.status === 404 || isEmpty) return void (answer = isEmpty ? "expired" : "absent");
    expectStatus(head, 200);
    if (visit.app !== app.address) throw new Wrong(`${visit.app} answered for ${app.address}`);
    const download = new BodyCheck(downloadOf(visit.id, plan.down));
    for (let piece; (piece = await call.body.next());) download.add(piece);
    download.end();
    answer = "served";
  });
  connection.close(false);
  return answer;
}

/**
 * A new route must come to be served by its app, and must go when it is unregistered or left to expire.
 * @param {import("./load.js").Actor} actor
 * @param {import("./apps.js").App} app
 */
export async function passRoute(actor, app) {
  const { platform, outcomes, random } = actor;
  const host = `passing-${routesMade++}.test`;
  const registration = { ...app.registration(random.pick(["plain", "http2"]), host), stale_threshold_in_seconds: 3 };
  const expires = random.chance(0.1);
  const until = async (...wanted) => {
    const deadline = performance.now() + DEFAULT_TIMEOUT;
    for (;;) {
      const state = await stateOf(actor, host, app);
      if (wanted.includes(state)) return state;
      if (performance.now() > deadline) throw new Error(`${host} is ${state}, and not ${wanted.join(" or ")}`);
      await delay(POLL_MS);
    }
  };
  await outcomes.record(
    { downstream: "bus", kind: `route, ${expires ? "expired" : "unregistered"}`, client: "" },
    async () => {
      platform.publisher.register(registration);
      await until("served");
      if (expires) platform.publisher.abandon(registration);
      else platform.publisher.unregister(registration);
      const leftAt = performance.now();
      if ((await until("absent", "expired")) === "expired" && !expires) outcomes.missedUnregisters.push(leftAt);
    },
  );
}
