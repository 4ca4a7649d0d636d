// What a large table costs while nothing in it changes.
import { setTimeout as sleep } from "node:timers/promises";
import { statusOf } from "../contenders/router2g.js";
import { figure } from "../harness/report.js";
import { memoryOf, microsecondsBetween, threadTimes } from "../harness/usage.js";
import { fill, liveMessages, startRouter, tableErrors, tableMessages } from "./bus-router.js";
import { restamp, shortRegistration } from "./registrations.js";

const SAMPLE_MS = 250;
const HEARTBEAT_MS = 20_000;
const TINY_HEARTBEAT_MS = 100;
const BEATS = 2;
/** Shorter than the run, so that a router which ignored the heartbeats would lose routes. */
const ROUTE_TTL = "35s";

/** @typedef {import("../harness/testbed.js").Testbed} Testbed */
/** @typedef {import("../harness/options.js").Options} Options */

/**
 * @param {number[]} pids
 * @param {() => Promise<unknown>} work
 * @returns {Promise<number>} their highest PSS meanwhile, in KB
 */
async function peakPssDuring(pids, work) {
  let peak = 0;
  const sample = () => (peak = Math.max(peak, memoryOf(pids).pss));
  const timer = setInterval(sample, SAMPLE_MS);
  await work().finally(() => clearInterval(timer));
  return sample();
}

/**
 * Sends each message once in every `period`, spread as evenly as a timer of a millisecond can.
 * @param {import("./bus-router.js").BusRouter} router
 * @param {Buffer[]} messages
 * @param {number} period in milliseconds
 */
async function beat({ bus }, messages, period) {
  const began = performance.now();
  for (let sent = 0; sent < BEATS * messages.length; await sleep(1)) {
    const due = Math.min((performance.now() - began) / period, BEATS) * messages.length;
    for (; sent < due; sent++) bus.publish("router.register", restamp(messages[sent % messages.length]));
  }
  await bus.flush();
}

/**
 * @param {Testbed} testbed
 * @param {"native" | "portable"} transport
 * @param {Options} options
 * @returns {Promise<{count: number, pss: number, peakPss: number, masterPss: number, errors: string[]}>} in KB
 */
export async function measureShortTable(testbed, transport, { routes: count }) {
  const router = await startRouter(testbed, transport);
  const messages = tableMessages(testbed, count, shortRegistration);
  const peakPss = await peakPssDuring(router.pids(), () => fill(testbed, router, messages));
  const { pss } = memoryOf(router.pids());
  const masterPss = memoryOf([(await statusOf(router)).master.pid]).pss;
  const errors = await tableErrors(router, count);
  await router.bus.close();
  await router.stop();
  return { count, pss, peakPss, masterPss, errors };
}

/**
 * The master's cost, with half as many full registrations.
 * @param {Testbed} testbed
 * @param {"native" | "portable"} transport
 * @param {Options} options
 * @returns {Promise<{count: number, period: number, coreShare: number, peakPss: number, errors: string[]}>}
 */
export async function measureHeartbeats(testbed, transport, { routes, size }) {
  const count = Math.ceil(routes / 2);
  const period = size === "tiny" ? TINY_HEARTBEAT_MS : HEARTBEAT_MS;
  const router = await startRouter(testbed, transport, ROUTE_TTL);
  const messages = tableMessages(testbed, count);
  const master = [(await statusOf(router)).master.pid];
  let coreShare;
  const peakPss = await peakPssDuring(master, async () => {
    await fill(testbed, router, messages);
    const [before, began] = [threadTimes(master), performance.now()];
    await beat(router, [...liveMessages(testbed), ...messages], period);
    coreShare = microsecondsBetween(before, threadTimes(master)) / 1000 / (performance.now() - began);
  });
  const errors = await tableErrors(router, count);
  await router.bus.close();
  await router.stop();
  return { count, period, coreShare, peakPss, errors };
}

/**
 * @param {Awaited<ReturnType<typeof measureShortTable>>} short
 * @param {Awaited<ReturnType<typeof measureHeartbeats>>} heartbeats
 * @returns {string[][]}
 */
export function tableCostRows(short, heartbeats) {
  const megabytes = (kilobytes) => figure(kilobytes / 1024);
  const few = `${short.count.toLocaleString("en-US")} short registrations`;
  const full = `${heartbeats.count.toLocaleString("en-US")} full registrations every ${heartbeats.period / 1000} s`;
  return [
    ["Measure", "Result", "Goal"],
    [`${few}: PSS of all processes, MB (peak)`, `${megabytes(short.pss)} (${megabytes(short.peakPss)})`, "250"],
    [`${few}: PSS of the master, MB`, megabytes(short.masterPss), ""],
    [`${full}: the master's CPU, % of a core`, figure(heartbeats.coreShare * 100), "10"],
    [`${full}: the master's peak PSS, MB`, megabytes(heartbeats.peakPss), "250"],
  ];
}
