// One load process of a pool (client-pool.js).
import { setTimeout as sleep } from "node:timers/promises";
import hdr from "hdr-histogram-js";
import { many } from "../../testkit/many.js";
import { serveCommands } from "../harness/commands.js";
import { CLIENTS } from "./clients.js";
import { now, stamp } from "./stamps.js";

const CONNECTING_AT_ONCE = 50;
/** The kernel's search for a free port slows as an address fills. */
const CONNECTIONS_PER_SOURCE = 2000;
/** A prime, which spreads successive requests over all clients. */
const STRIDE = 104_729;
const CHECK_MS = 2;

/** @type {import("./client-pool.js").Plan & {place: number}} */
const plan = JSON.parse(process.argv[2]);
/** By index; those of other processes are holes. Client N is the speaker of topic N. */
const clients = [];
const listeners = new Array(plan.topics).fill(0);
/** By topic, over all processes, as of the last phase's end. */
let said = new Array(plan.topics).fill(0);
let joined = 0;
let connections = 0;

const counters = {
  latencies: hdr.build({ highestTrackableValue: 600e6 }),
  awaited: 0,
  lastArrival: 0,
  errors: {},
  deliver(due) {
    this.awaited--;
    this.lastArrival = now();
    this.latencies.recordValue(Math.max(0, this.lastArrival - due));
  },
  spoil(fault) {
    this.awaited--;
    this.fail(fault);
  },
  fail(fault, count = 1) {
    this.errors[fault] = (this.errors[fault] ?? 0) + count;
  },
};

/** @returns {import("./wire.js").Route} */
function route() {
  const turn = connections++;
  const [, host, port] = /^\[?(.*?)\]?:(\d+)$/.exec(plan.addresses[(turn + plan.place) % plan.addresses.length]);
  const source = `127.${1 + (process.pid % 250)}.${plan.place}.${1 + Math.floor(turn / CONNECTIONS_PER_SOURCE)}`;
  return {
    host,
    port: Number(port),
    hostHeader: plan.host,
    localAddress: host.startsWith("127.") ? source : undefined,
  };
}

/**
 * @param {() => number} remaining
 * @returns {Promise<number>} what remains once it is zero, or has stopped changing
 */
async function runDown(remaining) {
  let [last, since] = [Infinity, now()];
  while (remaining() > 0 && now() - since < plan.timeoutMs * 1000) {
    if (remaining() !== last) [last, since] = [remaining(), now()];
    await sleep(CHECK_MS);
  }
  return remaining();
}

/**
 * Calls `act` for each of `count` evenly spaced moments, however late the earlier ones were.
 * @param {{start: number, count: number, perSecond: number}} schedule
 * @param {(turn: number, due: number) => void} act
 */
async function pace({ start, count, perSecond }, act) {
  for (let turn = 0; turn < count; turn++) {
    const due = start + Math.round((turn * 1e6) / perSecond);
    while (now() < due) await sleep(Math.max(1, (due - now()) / 1000));
    act(turn, due);
  }
}

function speak(topic, due) {
  clients[topic].say(stamp(topic, said[topic]++, due, plan.length));
  counters.awaited += listeners[topic];
}

const ORDERS = {
  async join({ total }) {
    const seats = [];
    for (; joined < total; joined++) {
      const topic = joined % plan.topics;
      if ((topic + Math.floor(joined / plan.topics)) % plan.processes === plan.place) seats.push([joined, topic]);
    }
    let unsettled = seats.length;
    const admit = async ([index, topic]) => {
      const seat = {
        index,
        topic,
        topicName: `BENCH.${topic}`,
        next: said[topic],
        length: plan.length,
        route,
        counters,
      };
      listeners[topic]++;
      await new Promise((onSettled) => (clients[index] = new CLIENTS[plan.kind]({ ...seat, onSettled })));
      unsettled--;
    };
    void many(seats.length, (turn) => admit(seats[turn]), CONNECTING_AT_ONCE);
    if (await runDown(() => unsettled)) counters.fail("never joined", unsettled);
    return {};
  },

  async broadcast(schedule) {
    await pace(schedule, (turn, due) => clients[turn % plan.topics] && speak(turn % plan.topics, due));
    return { said };
  },

  async request(schedule) {
    await pace(schedule, (turn, due) => {
      const client = clients[(turn * STRIDE) % joined];
      if (!client) return;
      counters.awaited++;
      client.ask(due);
    });
    return { said };
  },

  /** Each speaker says its next message as soon as it has heard its last. */
  async flatOut({ start, seconds }) {
    const speakers = clients.slice(0, plan.topics);
    await sleep(Math.max(0, (start - now()) / 1000));
    speakers.forEach((speaker, topic) => (speaker.onHeard = () => speak(topic, now()))());
    await sleep(seconds * 1000);
    speakers.forEach((speaker) => (speaker.onHeard = null));
    return { said };
  },

  /** Waits for all that any process said, and reports on the phase. */
  async settle({ said: saidByAll }) {
    saidByAll.forEach((count, topic) => (counters.awaited += (count - said[topic]) * listeners[topic]));
    said = saidByAll;
    if ((await runDown(() => counters.awaited)) > 0) counters.fail("lost", counters.awaited);
    const { latencies, lastArrival, errors } = counters;
    const report = { latencies: hdr.encodeIntoCompressedBase64(latencies), lastArrival, errors };
    latencies.reset();
    Object.assign(counters, { awaited: 0, errors: {} });
    return report;
  },
};

await serveCommands(ORDERS);
process.exit();
