// The process that holds the clients of a deploy scenario. Its argument is a Plan, as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { openWebSocket, TIMEOUT_MS } from "../../testkit/load/dial.js";
import { serveCommands } from "../harness/commands.js";
import { Counters } from "../../testkit/load/peer.js";
import { holdsWithin } from "./waiting.js";
import { RequestLoad } from "../../testkit/load/requests.js";

/**
 * @typedef {object} Plan
 * @property {import("../../testkit/load/dial.js").Address} address
 * @property {number} websockets
 * @property {number} everyMs
 * @property {number} [pauseMs] between two requests of one kind
 * @property {number} [slow] how many of them have a slow reader at one end
 * @property {import("../../testkit/load/dial.js").Address} [comeBackTo] where a client goes once it is closed, if anywhere
 * @property {number} [backOffMs] how long it waits first
 */

const OPENING_AT_ONCE = 32;
const RETRY_MS = 100;
const MANNERS = ["ordinary", "compressed", "stuttering", "ordinary"];

/** @type {Plan} */
const { address, websockets, everyMs, pauseMs, slow = 0, comeBackTo, backOffMs = 0 } = JSON.parse(process.argv[2]);
const counters = new Counters();
const requests = new RequestLoad(pauseMs);
/** @type {Set<import("../../testkit/load/peer.js").Peer>} */
const peers = new Set();
/** When each WebSocket was closed on its client. */
const closedAt = [];
let failedReconnects = 0;
let finished = 0;
let isFinishing = false;

/** Neighbours share a manner, since one is plain and one has TLS. */
function scriptOf(id) {
  const manners = id < slow ? ["slow client", "slow app"] : MANNERS;
  return { id, everyMs, manner: manners[Math.floor(id / 2) % manners.length] };
}

async function hold(peer) {
  peers.add(peer);
  const wasFinished = await peer.ended;
  peers.delete(peer);
  if (wasFinished) return void finished++;
  closedAt.push(Date.now());
  if (comeBackTo) await comeBack(peer.script);
}

async function comeBack(script) {
  await sleep(backOffMs);
  while (!isFinishing) {
    const peer = await openWebSocket(comeBackTo, script, counters).catch(() => null);
    if (peer) return void hold(peer);
    failedReconnects++;
    await sleep(RETRY_MS);
  }
}

async function open() {
  let next = 0;
  const fail = (error) => counters.fail(`a WebSocket did not open: ${error.code ?? error.message}`);
  async function openInTurn() {
    while (next < websockets)
      await openWebSocket(address, scriptOf(next++), counters).then((one) => void hold(one), fail);
  }
  await Promise.all(Array.from({ length: OPENING_AT_ONCE }, openInTurn));
}

/** Waits until a message sent from now on has been answered on each, but for those with a backlog. */
async function awaitAnswers() {
  const marks = [...peers].filter(({ isSlow }) => !isSlow).map((peer) => ({ peer, sent: peer.sent }));
  const silent = () => marks.filter(({ peer, sent }) => peers.has(peer) && peer.answered <= sent);
  // Each end waits up to twice `everyMs` before it speaks.
  await holdsWithin(() => silent().length === 0, 4 * everyMs + TIMEOUT_MS);
  silent().forEach(({ peer }) => counters.fail(`a WebSocket fell silent (${peer.script.manner})`));
}

async function finish() {
  if (comeBackTo) await holdsWithin(() => peers.size === websockets);
  isFinishing = true;
  await requests.stop();
  peers.forEach((peer) => peer.finish());
  await holdsWithin(() => peers.size === 0);
  peers.forEach(({ script }) => counters.fail(`a last message never came (${script.manner})`));
}

await serveCommands({
  open,
  awaitAnswers,
  finish,
  startRequests: () => requests.start(address, websockets * 2),
  stopRequests: () => requests.stop(),
  report: () => ({ ...counters, open: peers.size, finished, closedAt, failedReconnects, visits: requests }),
});
