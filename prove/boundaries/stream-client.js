// One connection's worth of HTTP/2 or SPDY streams, all open at once, and what came back.
import { constants } from "node:http2";
import { fieldBlock, headFrames } from "../../testkit/http2-frames.js";
import { Http2Session } from "../../testkit/http2-client.js";
import { Fields } from "../../testkit/messages.js";
import { CUT_SHORT } from "../../testkit/wire.js";
import { cut } from "./framings.js";
import { decoyRequest } from "./payloads.js";
import { draftRequest } from "./requests.js";
import { dawdle, sendPieces } from "./sending.js";
import { BAD_FIELDS, badTrailers, BREAKS } from "./stream-flaws.js";

/** @typedef {import("../../testkit/random.js").Random} Random */

/**
 * @typedef {object} Plan
 * @property {[string, string][]} pairs
 * @property {string | null} body
 * @property {Record<string, string>} [trailers]
 * @property {number} [length] what the head states
 * @property {boolean} [isMalformed] its head must reach no backend
 * @property {boolean} [neverEnds] it has no end that a backend may be told of
 * @property {boolean} [cancels]
 * @property {number} [tinyFrames] how many of its first bytes go in a frame each
 */

/** @type {Record<string, (random: Random, plan: Plan, decoy: string) => Partial<Plan>>} */
const MUTATIONS = {
  ...Object.fromEntries(
    Object.entries(BAD_FIELDS).map(([kind, make]) => [
      kind,
      (random, { pairs }, decoy) => ({ pairs: [...pairs, make(random, decoy)], isMalformed: true }),
    ]),
  ),
  "surplus bytes": (random, { body }, decoy) => ({
    length: body.length - random.pick([1, decoy.length, body.length]),
  }),
  "missing bytes": (random, { body }) => ({
    length: body.length + random.pick([1, 30, 40_000]),
    body: random.oneIn(3) ? null : body,
  }),
  "pseudo-header": (random, { pairs }, decoy) => {
    const name = random.pick([":method", ":path", ":path", pairs.find(([own]) => /^:(host|authority)$/.test(own))[0]]);
    const tail = random.pick([
      " /a",
      " HTTP/1.1",
      "\ta",
      "\0",
      `${random.pick(BREAKS)}a: b`,
      ` HTTP/1.1\r\n\r\n${decoy}`,
    ]);
    const spoil = (pair) => (random.oneIn(6) ? [pair, pair] : [[name, pair[1] + tail]]);
    return { pairs: pairs.flatMap((pair) => (pair[0] === name ? spoil(pair) : [pair])), isMalformed: true };
  },
  "last chunk or trailers": (random, _plan, decoy) => ({ trailers: badTrailers(random, decoy), neverEnds: true }),
  "cancelled stream": () => ({ cancels: true }),
  "tiny frames": (random) => ({ tinyFrames: random.between(1, 20) }),
};

/**
 * @param {Random} random
 * @param {import("../../testkit/stream-session.js").StreamSession} session
 * @param {string[]} hosts
 * @param {string} token
 * @returns {Plan & {kind: string, method: string, target: string}}
 */
function planStream(random, session, hosts, token) {
  const kind = random.oneIn(4) ? random.pick(Object.keys(MUTATIONS)) : "valid";
  const { method, host, target, fields, body } = draftRequest(random, hosts, token, kind !== "valid");
  const plan = {
    pairs: [...session.pairsFor({ method, host, target }), ...fields],
    body,
    length: random.oneIn(2) ? body?.length : undefined,
    trailers: random.oneIn(5) ? { sum: "1", "x-vcap-request-id": "smuggled" } : undefined,
  };
  return { kind, method, target, ...plan, ...MUTATIONS[kind]?.(random, plan, decoyRequest(host, token)) };
}

/**
 * @param {Plan & {method: string, target: string}} plan
 * @returns {import("./verdict.js").Asked | undefined} what a backend may be sent of it
 */
function allowedOf({ method, target, body, length, isMalformed, neverEnds, cancels }) {
  if (isMalformed) return undefined;
  // Once the stated bytes have gone, an HTTP/1.1 backend has the whole request, whatever the stream does next.
  const isWhole = length === undefined ? !neverEnds && !cancels : length <= (body?.length ?? 0);
  return { method, target, body: (body ?? "").slice(0, length), isWhole };
}

/**
 * @param {Random} random
 * @param {import("../../testkit/stream-call.js").StreamCall} call
 * @param {Plan} plan
 */
async function sendBody(random, call, { body, length, trailers, cancels, tinyFrames = 0 }) {
  const pieces = [
    ...body.slice(0, tinyFrames),
    ...cut(random, body.slice(tinyFrames, length), 4),
    body.slice(length ?? Infinity),
  ].filter(Boolean);
  await sendPieces(random, call, pieces);
  await dawdle(random);
  if (cancels) call.cancel();
  else await call.end(trailers);
}

/**
 * @param {import("../../testkit/stream-call.js").StreamCall} call
 * @returns {Promise<{response?: import("./verdict.js").Answer, text: string}>} `text` is all that the stream brought
 */
async function readAnswer(call) {
  let [response, fields] = [undefined, new Fields()];
  try {
    const head = await call.head();
    fields = head.fields;
    response = { status: head.status, list: (name) => fields.all(name), body: "", isWhole: false };
    for (let piece; (piece = await call.body.next());) response.body += piece.toString("latin1");
    response.isWhole = true;
  } catch (error) {
    if (error.code !== CUT_SHORT.code) throw error;
  }
  const sections = [...call.interim.map((head) => head.fields), fields, call.body?.trailers];
  return { response, text: `${sections.map((section) => section?.pairs)}` };
}

/**
 * SPDY answers a malformed head with 400. So does HTTP/2 if only the target or host is wrong, and otherwise it resets.
 * @param {import("../../testkit/stream-call.js").StreamCall} call
 * @param {import("./verdict.js").Answer} [response]
 */
function checkRefusal({ session, resetCode }, response) {
  const isReset = session instanceof Http2Session && resetCode === constants.NGHTTP2_PROTOCOL_ERROR;
  if (response ? response.status === 400 : isReset) return;
  throw new Error(`a malformed head got status ${response?.status} and reset code ${resetCode}`);
}

/**
 * A stream is closed once a later one has been opened. A head on it must end the connection, and be no request.
 * @param {Http2Session} session
 * @param {number} id
 * @param {string} host
 */
async function reopen(session, id, host) {
  session.write(headFrames(id, fieldBlock(session.pairsFor({ host, target: "/smuggled" })), true));
  const { code } = await session.goAway();
  if (code !== constants.NGHTTP2_STREAM_CLOSED) throw new Error(`a head on a closed stream got error ${code}`);
}

/**
 * @param {Random} random
 * @param {import("../../testkit/stream-session.js").StreamSession} session
 * @param {string[]} hosts
 * @param {string} name
 * @returns {Promise<import("./verdict.js").Conversation>}
 */
export async function converseInStreams(random, session, hosts, name) {
  const count = 1 + random.below(8);
  const plans = Array.from({ length: count }, (_, index) => planStream(random, session, hosts, `${name}-${index}`));
  const leaves = random.oneIn(15);
  const skipped = session instanceof Http2Session && !leaves && random.oneIn(10) ? session.newCall() : null;
  const answers = plans.map(async (plan, index) => {
    const { pairs, length, body } = plan;
    // A HEAD whose method has been spoilt is none.
    const [, method] = pairs.find(([name]) => name === ":method");
    const stated = length === undefined ? [] : [["content-length", String(length)]];
    const call = session.open([...pairs, ...stated], { method, ends: body === null });
    if (body !== null) sendBody(random.fork(index), call, plan);
    const answer = await readAnswer(call);
    if (plan.isMalformed && !leaves) checkRefusal(call, answer.response);
    return answer;
  });
  if (leaves) dawdle(random).then(() => session.wire.reset());
  let read;
  try {
    read = await Promise.all(answers);
    if (skipped) await reopen(session, skipped.id, hosts[0]);
  } finally {
    session.close();
  }

  const asked = plans.map((plan) => ({ kind: plan.kind, request: allowedOf(plan), isMalformed: plan.isMalformed }));
  const requests = asked.map(({ request }) => request);
  const responses = read.map(({ response }) => response);
  const received = `${read.map(({ response, text }) => text + response?.body)}`;
  return { isOrdered: false, hasLeft: leaves, asked, requests, responses, received, rest: "" };
}
