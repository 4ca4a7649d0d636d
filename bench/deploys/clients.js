// The process that holds the clients of a deploy scenario. Its argument is a Plan, as JSON.
import { setTimeout as sleep } from "node:timers/promises";
import { createSecureContext } from "node:tls";
import { HTTP1_DOWNSTREAMS } from "../../testkit/downstreams.js";
import { ABNORMAL_CLOSURE } from "../../testkit/frames.js";
import { startChatter, watchEchoes } from "../../testkit/load/chatter.js";
import { Connection } from "../../testkit/load/connection.js";
import { Loops } from "../../testkit/load/loops.js";
import { addOne, Outcomes } from "../../testkit/load/outcomes.js";
import { makeRequest } from "../../testkit/load/requests.js";
import { SplitWriter } from "../../testkit/load/split-writer.js";
import { holdWebSocket } from "../../testkit/load/websockets.js";
import { many } from "../../testkit/many.js";
import { Random } from "../../testkit/random.js";
import { Scope } from "../../testkit/scope.js";
import { setDefaultTimeout } from "../../testkit/waiting.js";
import { connect } from "../../testkit/wire.js";
import { serveCommands } from "../harness/commands.js";
import { holdsWithin, TIMEOUT_MS } from "./waiting.js";

/** @typedef {{host: string, port: number, tlsPort?: number, ca?: string}} Address With no `tlsPort`, all is plain. */

/**
 * @typedef {object} Plan
 * @property {Address} address
 * @property {number} websockets
 * @property {number} everyMs
 * @property {number} [pauseMs] between two requests of one kind
 * @property {number} [slow] how many of them have a slow reader at one end
 * @property {Address} [comeBackTo] where a client goes once it is closed, if anywhere
 * @property {number} [backOffMs] how long it waits first
 */

const OPENING_AT_ONCE = 32;
const RETRY_MS = 100;
const LONGEST_BODY = 4096;
/** For each end, so that requests are under way whenever something happens. */
const LONGEST_DELAY_MS = 15;

/** @type {Plan} */
const { address, websockets, everyMs, pauseMs = 10, slow = 0, comeBackTo, backOffMs = 0 } = JSON.parse(process.argv[2]);
const { host } = address;
const MANNERS = [{}, { isCompressed: true }, { pause: Math.min(everyMs, 250) }, {}];
const SLOW_MANNERS = [{ slowReader: "client" }, { slowReader: "app" }];
const secureContext = createSecureContext({ ca: address.ca, minVersion: "TLSv1.3" });
const random = new Random("requests");
setDefaultTimeout(new Scope(), 2 * everyMs + TIMEOUT_MS);

/** @type {Set<import("../../testkit/load/chatter.js").Chatter>} */
const chatters = new Set();
/** `closedAt` says when each WebSocket was closed on its client. */
const held = { finished: 0, failedReconnects: 0, closes: {}, closedAt: [], faults: {} };
const visits = { served: 0, failures: {}, worstMs: 0 };
let requests;
let phase = "opening";

const outcomes = new Outcomes(({ closeCode, isCut, problem }) => {
  if (closeCode === undefined) {
    if (phase === "opening") addOne(held.faults, `a WebSocket did not open: ${problem}`);
    else held.failedReconnects++;
    return;
  }
  addOne(held.closes, closeCode);
  held.closedAt.push(Date.now());
  if (closeCode === ABNORMAL_CLOSURE && !isCut) addOne(held.faults, problem);
});

/** @type {(address: Address, beneath?: Function) => import("../../testkit/load/connection.js").Router} */
function routerAt({ port, tlsPort }, beneath) {
  return {
    connect: (options) => connect({ port, ...options }),
    connectTls: (options) => connect({ port: tlsPort, ...options, tls: { servername: host, secureContext }, beneath }),
  };
}

/**
 * Odd ids use TLS, and neighbours share a manner.
 * @type {(id: number, to: Address) => Promise<boolean>} whether it opened
 */
async function openOne(id, to) {
  const manners = id < slow ? SLOW_MANNERS : MANNERS;
  const plan = { host, everyMs, ...manners[Math.floor(id / 2) % manners.length] };
  let splitter;
  const router = routerAt(to, plan.pause && ((tcp) => (splitter = new SplitWriter(tcp))));
  const chatter = await startChatter(router, { isTls: id % 2 === 1 && "tlsPort" in to, outcomes }, plan);
  if (splitter) splitter.longestPauseMs = plan.pause;
  if (chatter) void hold(id, { ...chatter, plan });
  return Boolean(chatter);
}

async function hold(id, chatter) {
  chatters.add(chatter);
  if (phase === "finishing") chatter.client.finish();
  const wasFinished = await chatter.ended;
  chatters.delete(chatter);
  if (wasFinished) return void held.finished++;
  if (!comeBackTo) return;
  await sleep(backOffMs);
  while (phase !== "finishing" && !(await openOne(id, comeBackTo))) await sleep(RETRY_MS);
}

async function open() {
  await many(websockets, (id) => openOne(id, address), OPENING_AT_ONCE);
  phase = "open";
}

/** Waits until a message sent from now on has been echoed on each, but for those with a backlog. */
async function awaitAnswers() {
  const unechoed = watchEchoes([...chatters].filter(({ plan }) => !plan.slowReader));
  const silent = () => unechoed().filter((chatter) => chatters.has(chatter));
  await holdsWithin(() => silent().length === 0, 2 * everyMs + TIMEOUT_MS);
  silent().forEach(({ plan }) => addOne(held.faults, `a WebSocket fell silent: ${JSON.stringify(plan)}`));
}

async function finish() {
  if (comeBackTo) await holdsWithin(() => chatters.size === websockets);
  phase = "finishing";
  await requests?.stop();
  chatters.forEach(({ client }) => client.finish());
  await holdsWithin(() => chatters.size === 0);
  chatters.forEach(({ plan }) => addOne(held.faults, `a last message never came: ${JSON.stringify(plan)}`));
}

/** A POST, which no proxy may send again to hide a failure. */
function post(connection) {
  const [up, down] = [random.between(2, LONGEST_BODY), random.between(2, LONGEST_BODY)];
  const pause = random.between(0, LONGEST_DELAY_MS);
  return makeRequest(connection, { host, up, down, isUploadSized: true, framing: "sized", pause, ending: "whole" });
}

const VISITS = [
  { what: "a request on a kept connection", visit: post, keepsConnection: true },
  { what: "a request on a new connection", visit: post },
  {
    what: "a new WebSocket",
    visit: (connection) => holdWebSocket({ random }, connection, { host, ending: "closed" }, () => {}),
  },
];

/** Nothing is tried twice, so every failure shows. */
function repeatVisit(loops, downstream, { what, visit, keepsConnection }) {
  const outcomes = new Outcomes(({ problem }) => addOne(visits.failures, `${what} (${downstream.name}): ${problem}`));
  let kept;
  loops.add(async () => {
    const began = performance.now();
    // A proxy may close an idle connection, and a client that has seen it do so opens another.
    if (kept?.wire.ending) kept = void kept.close(false);
    const connection = kept ?? new Connection(downstream, outcomes);
    const isOpen = connection === kept || (await connection.open(routerAt(address)));
    if (isOpen && (await visit(connection))) visits.served++;
    visits.worstMs = Math.max(visits.worstMs, performance.now() - began);
    await sleep(pauseMs);
    kept = keepsConnection && loops.isRunning && connection.isUsable ? connection : undefined;
    if (isOpen && !kept) connection.close(false);
  });
}

await serveCommands({
  open,
  awaitAnswers,
  finish,
  startRequests() {
    requests = new Loops();
    for (const downstream of HTTP1_DOWNSTREAMS) for (const one of VISITS) repeatVisit(requests, downstream, one);
  },
  stopRequests: () => requests?.stop(),
  report() {
    const { messages, bytes, blocked } = outcomes;
    return { ...held, messages, bytes, blocked: blocked.size, open: chatters.size, visits };
  },
});
