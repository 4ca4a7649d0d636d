// A backend that writes its own HTTP/2 frames, and whose responses are generated, valid and mutated.
import { constants } from "node:http2";
import { startRawHttp2Backend } from "../../testkit/http2-backends.js";
import { fieldBlock, FRAME, frame, headFrames, SETTING, uint32 } from "../../testkit/http2-frames.js";
import { Dice } from "../dice.js";
import { cut } from "./framings.js";
import { decoyResponse, digest } from "./payloads.js";
import { sendPieces } from "./sending.js";
import { BAD_FIELDS, badTrailers, BREAKS } from "./stream-flaws.js";

/**
 * @typedef {object} Plan
 * @property {string} status
 * @property {string} body
 * @property {number} [length] what the head states
 * @property {[string, string]} [badField]
 * @property {Record<string, string>} [trailers]
 * @property {number} [resetCode] in place of the end
 * @property {boolean} [repeats] a second response follows the end
 * @property {boolean} [isMalformed] its head must reach no client
 * @property {boolean} [neverEnds] it has no end that a client may be told of
 */

const WINDOW = 2 ** 30;
const RESET_CODES = [constants.NGHTTP2_NO_ERROR, constants.NGHTTP2_CANCEL, constants.NGHTTP2_INTERNAL_ERROR];

/** @type {Record<string, (dice: Dice, decoy: string, plan: Plan) => Partial<Plan>>} */
const MUTATIONS = {
  ...Object.fromEntries(
    Object.entries(BAD_FIELDS).map(([kind, make]) => [
      kind,
      (dice, decoy) => ({ badField: make(dice, decoy), isMalformed: true }),
    ]),
  ),
  "surplus bytes": (dice, decoy, { body }) => ({ length: body.length - dice.pick([1, decoy.length, body.length]) }),
  "missing bytes": (dice, _decoy, { body }) => ({
    length: body.length + dice.pick([1, 30, 40_000]),
    body: dice.pick([body, ""]),
  }),
  "pseudo-header": (dice, decoy) => ({
    status: dice.pick(["101", "20", "2000", "200 OK", `200${dice.pick(BREAKS)}${decoy}`]),
    isMalformed: true,
  }),
  "last chunk or trailers": (dice, decoy) => ({ trailers: badTrailers(dice, decoy), neverEnds: true }),
  "a body where none belongs": (dice) => ({ status: dice.pick(["204", "304"]) }),
  "a second response": () => ({ repeats: true }),
  "cut short": (dice) => ({ resetCode: dice.pick(RESET_CODES), neverEnds: true }),
};

/**
 * Its bodies are small, since it does not count the router's windows.
 * @param {Dice} dice
 * @param {string} id
 * @param {string} method
 * @returns {Plan & {kind: string}}
 */
function planResponse(dice, id, method) {
  const kind = dice.oneIn(2) ? dice.pick(Object.keys(MUTATIONS)) : "valid";
  const decoy = decoyResponse(id);
  const body = decoy.repeat(dice.pick([Number(kind !== "valid"), 1, 16]));
  const plan = {
    status: dice.pick(["200", "200", "200", "403", "500"]),
    body: method === "HEAD" && kind === "valid" ? "" : body,
    length: dice.pick([undefined, body.length]),
    trailers: dice.oneIn(4) ? { sum: id } : undefined,
  };
  return { kind, ...plan, ...MUTATIONS[kind]?.(dice, decoy, plan) };
}

/**
 * @param {Dice} dice
 * @param {object} stream the raw backend's
 * @param {string} id
 * @param {Plan} plan
 * @returns {Buffer[]}
 */
function framesOf(dice, stream, id, { status, body, length, badField, trailers, resetCode, repeats }) {
  const pairs = [[":status", status], ["x-script", id], ...(badField ? [badField] : [])];
  if (length !== undefined) pairs.push(["content-length", String(length)]);
  if (dice.oneIn(trailers ? 2 : 10)) pairs.push(["trailer", "sum"]);
  const pieces = [...cut(dice, body.slice(0, length), 3), body.slice(length ?? Infinity)].filter(Boolean);
  const last = resetCode !== undefined ? stream.reset(resetCode) : trailers && stream.tail(trailers);
  const endsEarly = !last && dice.oneIn(2);
  return [
    ...(dice.oneIn(5) ? [stream.head(dice.pick([100, 103]), { "x-script": id })] : []),
    headFrames(stream.id, fieldBlock(pairs), endsEarly && pieces.length === 0),
    ...pieces.map((piece, index) => stream.data(piece, endsEarly && index === pieces.length - 1)),
    ...(endsEarly ? [] : [last ?? stream.data("", true)]),
    ...(repeats ? [stream.head(299), stream.data(decoyResponse(id), true)] : []),
  ];
}

/**
 * @param {import("../../testkit/scope.js").Scope} scope
 * @param {import("./scripted-http1.js").Stage} stage
 * @returns {Promise<import("./real-backends.js").Backend>}
 */
export async function startScriptedHttp2(scope, { seed, verdict }) {
  const sightings = [];

  const answer = (stream, dice, { id, method }) => {
    const plan = planResponse(dice, id, method);
    const { kind, status, body, length, isMalformed, neverEnds } = plan;
    // Once the stated bytes have gone, an HTTP/1.1 client has the whole response, whatever the stream does next.
    const isWhole = length === undefined ? !neverEnds : length <= body.length;
    const allowed = isMalformed ? {} : { status: Number(status), body: body.slice(0, length), isWhole };
    verdict.scripts.set(id, { kind: `HTTP/2: ${kind}`, ...allowed });
    const frames = framesOf(dice, stream, id, plan);
    const write = async (piece) => (stream.send(piece), stream.resetCode === undefined);
    return sendPieces(dice, { write }, dice.oneIn(2) ? frames : [Buffer.concat(frames)]);
  };

  const serve = async (stream) => {
    const [id, method, target] = ["x-vcap-request-id", ":method", ":path"].map((name) => stream.fields.get(name));
    const sighting = { id, method, target };
    sightings.push(sighting);
    if (stream.id === 1) stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(WINDOW)));
    const dice = new Dice(seed).fork(target);
    const isEarly = dice.oneIn(6);
    if (isEarly) await answer(stream, dice, sighting);
    const isReset = isEarly && verdict.scripts.get(id).kind.endsWith("cut short");
    await stream.until(({ hasEnded, resetCode, peer }) => isReset || hasEnded || resetCode >= 0 || peer.isClosed);
    if (stream.body !== "") stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(stream.body.length)));
    if (stream.hasEnded) sighting.digest = digest(stream.body);
    stream.body = "";
    if (stream.hasEnded && !isEarly) await answer(stream, dice, sighting);
  };

  const onStream = (stream) =>
    serve(stream).catch(({ message }) => verdict.errors.push(`scripted-h2, ${stream.fields.get(":path")}: ${message}`));
  const { port } = await startRawHttp2Backend(scope, { settings: { [SETTING.window]: WINDOW }, onStream });
  return { port, protocol: "http2", finish: async () => sightings };
}
