// One connection's worth of HTTP/1 requests, and what came back.
import { formatHead } from "../../testkit/messages.js";
import { cut, damage, MUTATED_FRAMINGS, VALID_FRAMINGS } from "./framings.js";
import { readRequests, readResponse } from "./reference.js";
import { draftRequest } from "./requests.js";
import { dawdle, sendPieces } from "./sending.js";

/** @typedef {import("../../testkit/random.js").Random} Random */
/** @typedef {import("./verdict.js").Conversation} Conversation */

const ODD_FIELDS = [
  { Connection: "Upgrade", Upgrade: "websocket" },
  { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "" },
  { Upgrade: "websocket" },
  { Connection: "close" },
  { Connection: "keep-alive, X-Vcap-Request-Id, Host" },
  { Expect: "y 100-continue" },
  { Expect: ["100-continue", "100-continue"] },
  { Trailer: "Content-Length" },
  { "X-Vcap-Request-Id": "smuggled" },
];
const MOST_REQUESTS = 30;
const MUTATIONS = [...Object.keys(MUTATED_FRAMINGS), "a byte", "a byte", "odd fields", "odd fields", "HTTP/1.0"];

/**
 * @param {Random} random
 * @param {string[]} hosts
 * @param {string} token
 * @returns {{kind: string, text: string}}
 */
function writeRequest(random, hosts, token) {
  const kind = random.oneIn(4) ? random.pick(MUTATIONS) : "valid";
  const { method, host, target, fields, body } = draftRequest(random, hosts, token, kind in MUTATED_FRAMINGS);
  const frame = MUTATED_FRAMINGS[kind] ?? random.pick(Object.values(VALID_FRAMINGS));
  const { lines, wire } = body === null ? { lines: "", wire: "" } : frame(random, body);
  const version = kind === "HTTP/1.0" ? kind : "HTTP/1.1";
  const start = `${random.oneIn(20) ? "\r\n" : ""}${method} ${random.oneIn(20) ? `http://${host}` : ""}${target} ${version}`;
  const all = { Host: host, ...Object.fromEntries(fields) };
  if (kind === "odd fields") Object.assign(all, random.pick(ODD_FIELDS));
  if (kind === "HTTP/1.0" && !random.oneIn(4)) all.Connection = "keep-alive";
  const text = `${formatHead(start, all).slice(0, -2)}${lines}\r\n${wire}`;
  return { kind, text: kind === "a byte" ? damage(random, text) : text };
}

/**
 * A body whose length a mutation has hidden is thousands of requests, and all of them valid.
 * @param {string[]} texts
 * @returns {string[]}
 */
function shortened(texts) {
  let left = readRequests(texts.join(""))[MOST_REQUESTS - 1]?.end ?? Infinity;
  return texts.flatMap((text) => {
    const kept = text.slice(0, left);
    left -= kept.length;
    return kept || [];
  });
}

/**
 * @param {Random} random
 * @param {string[]} texts
 * @returns {string[]} cut anywhere, or at the ends of heads and requests, or not at all
 */
function piecesOf(random, texts) {
  if (random.oneIn(2)) return cut(random, texts.join(""), 8);
  return texts.flatMap((text) => {
    const headEnd = text.indexOf("\r\n\r\n") + 4 - random.below(3);
    return random.oneIn(2) ? [text] : [text.slice(0, headEnd), ...cut(random, text.slice(headEnd), 3)];
  });
}

/**
 * @param {string} text all that came
 * @param {string[]} methods of the requests
 * @returns {{responses: import("./reference.js").Response[], rest: string}}
 */
function readResponses(text, methods) {
  const responses = [];
  let at = 0;
  for (let response; (response = readResponse(text, at, methods[responses.length] ?? "GET"));) {
    responses.push(response);
    at = response.end;
    if (response.isLast) break;
  }
  return { responses, rest: text.slice(at) };
}

/**
 * @param {Random} random
 * @param {import("../../testkit/wire.js").Wire} wire
 * @param {string[]} hosts
 * @param {string} name
 * @returns {Promise<Conversation>}
 */
export async function converseInHttp1(random, wire, hosts, name) {
  const written = Array.from({ length: 1 + random.below(6) }, (_, index) =>
    writeRequest(random, hosts, `${name}-${index}`),
  );
  const texts = shortened(written.map(({ text }) => text));
  const pieces = piecesOf(random, texts);
  const leaves = random.oneIn(10);
  if (leaves) pieces.length = 1 + random.below(pieces.length);
  const sent = pieces.join("");
  const requests = readRequests(sent);
  const [, refusedMethod] = /^[\r\n]*([^ ]*)/.exec(sent.slice(requests.at(-1)?.end));

  if (random.oneIn(6)) {
    wire.pause();
    setTimeout(() => wire.resume(), random.below(60));
  }
  await sendPieces(random, wire, pieces);
  await dawdle(random);
  if (leaves) wire.reset();
  else wire.end();
  const received = await wire.readToEnd().finally(() => wire.close());

  const { responses, rest } = readResponses(received, [...requests.map(({ method }) => method), refusedMethod]);
  let start = 0;
  const asked = written.map(({ kind, text }, index) => {
    const isInPlace = (index === 0 ? 0 : requests[index - 1]?.end) === start;
    start += text.length;
    return { kind, request: isInPlace ? requests[index] : undefined };
  });
  return { isOrdered: true, hasLeft: leaves, asked, requests, responses, received, rest };
}
