// A backend that writes its own HTTP/2 frames, and whose responses are generated, valid and mutated.
import { constants } from "node:http2";
import { startRawHttp2Backend } from "../../testkit/http2-backends.js";
import { fieldBlock, FRAME, frame, headFrames, MAX_PAYLOAD, SETTING, uint32 } from "../../testkit/http2-frames.js";
import { Random } from "../../testkit/random.js";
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

/** A field that has one value, by its definition. A proxy still passes on what it is given. */
const ETAGS = ["1", "2"];
const WINDOW = 2 ** 30;
const FRAMEFUL = new RegExp(`.{1,${MAX_PAYLOAD}}`, "gs");
const RESET_CODES = [constants.NGHTTP2_NO_ERROR, constants.NGHTTP2_CANCEL, constants.NGHTTP2_INTERNAL_ERROR];

/** @type {Record<string, (random: Random, decoy: string, plan: Plan) => Partial<Plan>>} */
const MUTATIONS = {
  ...Object.fromEntries(
    Object.entries(BAD_FIELDS).map(([kind, make]) => [
      kind,
      (random, decoy) => ({ badField: make(random, decoy), isMalformed: true }),
    ]),
  ),
  "surplus bytes": (random, decoy, { body }) => ({ length: body.length - random.pick([1, decoy.length, body.length]) }),
  "missing bytes": (random, _decoy, { body }) => ({
    length: body.length + random.pick([1, 30, 40_000]),
    body: random.pick([body, ""]),
  }),
  "pseudo-header": (random, decoy) => ({
    status: random.pick(["101", "20", "2000", "200 OK", `200${random.pick(BREAKS)}${decoy}`]),
    isMalformed: true,
  }),
  "last chunk or trailers": (random, decoy) => ({ trailers: badTrailers(random, decoy), neverEnds: true }),
  "a body where none belongs": (random) => ({ status: random.pick(["204", "304"]) }),
  "a second response": () => ({ repeats: true }),
  "cut short": (random) => ({ resetCode: random.pick(RESET_CODES), neverEnds: true }),
};

/**
 * Its bodies fit a stream's first window, since it does not count the router's windows.
 * @param {Random} random
 * @param {string} id
 * @param {string} method
 * @returns {Plan & {kind: string}}
 */
function planResponse(random, id, method) {
  const kind = random.oneIn(2) ? random.pick(Object.keys(MUTATIONS)) : "valid";
  const decoy = decoyResponse(id);
  const body = decoy.repeat(random.pick([Number(kind !== "valid"), 1, 16, random.oneIn(4) ? 2048 : 1]));
  const plan = {
    status: random.pick(["200", "200", "200", "205", "403", "500", "600", "999"]),
    body: method === "HEAD" && kind === "valid" ? "" : body,
    length: random.pick([undefined, body.length]),
    trailers: random.oneIn(4) ? { sum: id } : undefined,
  };
  return { kind, ...plan, ...MUTATIONS[kind]?.(random, decoy, plan) };
}

/**
 * @param {Random} random
 * @param {object} stream the raw backend's
 * @param {string} id
 * @param {Plan} plan
 * @returns {Buffer[]}
 */
function framesOf(random, stream, id, { status, body, length, badField, trailers, resetCode, repeats }) {
  const pairs = [[":status", status], ["x-script", id], ...(badField ? [badField] : [])];
  if (length !== undefined) pairs.push(["content-length", String(length)]);
  pairs.push(...ETAGS.map((etag) => ["etag", etag]));
  if (random.oneIn(trailers ? 2 : 10)) pairs.push(["trailer", "sum"]);
  const pieces = [...cut(random, body.slice(0, length), 3), body.slice(length ?? Infinity)].flatMap(
    (piece) => piece.match(FRAMEFUL) ?? [],
  );
  const last = resetCode !== undefined ? stream.reset(resetCode) : trailers && stream.tail(trailers);
  const endsEarly = !last && random.oneIn(2);
  return [
    ...(random.oneIn(5) ? [stream.head(random.pick([100, 103]), { "x-script": id })] : []),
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

  const answer = (stream, random, { id, method }) => {
    const plan = planResponse(random, id, method);
    const { kind, status, body, length, isMalformed, neverEnds } = plan;
    // Once the stated bytes have gone, an HTTP/1.1 client has the whole response, whatever the stream does next.
    const isWhole = length === undefined ? !neverEnds : length <= body.length;
    const allowed = isMalformed ? {} : { status: Number(status), body: body.slice(0, length), isWhole, etags: ETAGS };
    verdict.scripts.set(id, { kind: `HTTP/2: ${kind}`, ...allowed });
    const frames = framesOf(random, stream, id, plan);
    const write = async (piece) => (stream.send(piece), stream.resetCode === undefined);
    return sendPieces(random, { write }, random.oneIn(2) ? frames : [Buffer.concat(frames)]);
  };

  const serve = async (stream) => {
    const [id, method, target] = ["x-vcap-request-id", ":method", ":path"].map((name) => stream.fields.get(name));
    const sighting = { id, method, target };
    sightings.push(sighting);
    if (stream.id === 1) stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(WINDOW)));
    const random = new Random(seed).fork(target);
    const isEarly = random.oneIn(6);
    if (isEarly) await answer(stream, random, sighting);
    const isReset = isEarly && verdict.scripts.get(id).kind.endsWith("cut short");
    await stream.until(({ hasEnded, resetCode, peer }) => isReset || hasEnded || resetCode >= 0 || peer.isClosed);
    if (stream.body !== "") stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(stream.body.length)));
    if (stream.hasEnded) sighting.digest = digest(stream.body);
    stream.body = "";
    if (stream.hasEnded && !isEarly) await answer(stream, random, sighting);
  };

  const onStream = (stream) =>
    serve(stream).catch(({ message }) => verdict.errors.push(`scripted-h2, ${stream.fields.get(":path")}: ${message}`));
  const { port } = await startRawHttp2Backend(scope, { settings: { [SETTING.window]: WINDOW }, onStream });
  return { port, protocol: "http2", finish: async () => sightings };
}
