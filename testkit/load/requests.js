import { setTimeout as delay } from "node:timers/promises";
import { KB } from "../payloads.js";
import { expectStatus, targetOf } from "./connection.js";
import { BodyCheck, downloadOf, uploadOf, Wrong } from "./content.js";
import { cut, isCut } from "./outcomes.js";

/**
 * @typedef {object} Plan
 * @property {string} host
 * @property {number} up the length of the request's body
 * @property {number} down that of the response's
 * @property {boolean} isUploadSized
 * @property {"sized" | "chunked" | "close"} framing the response's
 * @property {number} pause how many milliseconds each side stops for, half way through a body
 * @property {string} ending
 */

/** @typedef {import("./connection.js").Connection} Connection */

/** @type {(connection: Connection, plan: Plan) => Promise<boolean>} */
export function makeRequest(connection, plan) {
  if (plan.ending !== "whole" && !connection.isMultiplexed) connection.spend();
  return connection.visit(`request, ${plan.ending}`, plan, async (visit) => {
    const call = await send(connection, visit.id, plan);
    if (plan.ending === "client resets its upload") return call.cancel();
    if (plan.ending === "client half-closes") connection.wire.end();

    if (plan.ending.startsWith("app")) return expectCut(connection, visit, call);
    expectStatus(await connection.headOf(visit, call), 200);
    const download = new BodyCheck(downloadOf(visit.id, plan.down));
    if (plan.ending === "client resets") {
      download.add((await call.body.next()) ?? Buffer.alloc(0));
      return call.cancel();
    }
    await readSlowly(call, plan, download);
    // The router cannot tell this kind of body's end from its sender's death.
    if (plan.framing === "close" && !download.isWhole) throw cut("a body that ends at a close was short");
    download.end();
    connection.outcomes.bodyBytes += plan.up + plan.down;
  });
}

/** @type {(connection: Connection, id: number, plan: Plan) => Promise<object>} */
async function send({ session }, id, plan) {
  const { host, up, isUploadSized, pause, ending } = plan;
  const request = { host, target: targetOf(id, plan) };
  if (up === 0) return session.send(request);
  const call = session.send({ ...request, method: "POST", ...(isUploadSized ? { length: up } : { streaming: true }) });
  const body = uploadOf(id, up);
  // Writes are not awaited, since an early answer leaves them untaken. They leave in order.
  void call.write(body.subarray(0, up >> 1));
  if (pause > 0) await delay(pause);
  if (ending === "client resets its upload") return call;
  void call.write(body.subarray(up >> 1));
  if (!isUploadSized) void call.end();
  return call;
}

/** @type {(call: object, plan: Plan, download: BodyCheck) => Promise<void>} */
async function readSlowly(call, { down, pause }, download) {
  if (down > 64 * KB && pause > 0) {
    call.pause();
    await delay(2 * pause);
    call.resume();
  }
  for (let piece; (piece = await call.body.next());) download.add(piece);
}

/**
 * The app gives up. The client must get a 502, or the right bytes and then a cut.
 * @type {(connection: Connection, visit: import("./outcomes.js").Visit, call: object) => Promise<void>}
 */
async function expectCut(connection, visit, call) {
  try {
    expectStatus(await connection.headOf(visit, call), 200);
    await readSlowly(call, visit.plan, new BodyCheck(downloadOf(visit.id, visit.plan.down)));
  } catch (error) {
    if (isCut(error) && !visit.isRefused) return;
    throw error;
  }
  throw new Wrong("a response that its app cut ended well");
}
