// Limits on the size of a message.
import assert from "node:assert/strict";
import { fieldBlock, headFrames, hpackString } from "../http2-frames.js";
import { formatHead } from "../index.js";
import { plainBlock } from "../spdy-frames.js";
import { numberedFields } from "../many.js";
import { atMost, DOWNSTREAMS, HTTP1_DOWNSTREAMS, HTTP2_DOWNSTREAM, KIB, refusalOf, SPDY_DOWNSTREAM } from "./edge.js";

const HEAD = 64 * KIB;
const BODY = 1024 * KIB;
const CHUNKED = { "Transfer-Encoding": "chunked" };

/**
 * @param {number} size
 * @param {(pad: string) => {length: number}} make
 * @returns {string} the pad that brings what is made to that size
 */
function padFor(size, make) {
  // Measured with a pad of about that size, since a longer one may take more bytes to state its length.
  return "p".repeat(2 * size - make("p".repeat(size)).length);
}

const sized = (size, make) => make(padFor(size, make));
const requestHead = { covers: ["limits.request_head"], says: "431 limits.request_head" };

/** Sends raw bytes. A refusal must also end the connection. */
async function answerTo(step, ...parts) {
  const client = await step.raw(...parts);
  const response = await client.readMessage();
  if (response.status !== 200) assert.equal(await client.readToEnd(), "");
  return refusalOf(response);
}

const rawHead = (step, size) =>
  answerTo(
    step,
    sized(size, (pad) => step.head("GET / HTTP/1.1", { pad })),
  );
const manyFields = async (step, count) => refusalOf(await step.ask({ fields: numberedFields(count - 1) }));

const responseHead = {
  covers: ["limits.response_head"],
  says: "502 limits.response_head",
  prepare: (step) => step.daemon.removeRoute(step.host),
  async attempt(step, size) {
    const { call, peer } = await step.begin();
    peer.write(sized(size, (pad) => formatHead("HTTP/1.1 200 OK", { "Content-Length": 0, pad })));
    return refusalOf(await call.head());
  },
};

/** Names one entry of the compression table again and again: a head that is small until it is decoded. */
async function repeatedField(step, size) {
  const session = await step.connect();
  const call = session.newCall({ ends: true });
  const entry = Buffer.concat([Buffer.of(0x40), hpackString("pad"), hpackString("p".repeat(KIB - "pad: \r\n".length))]);
  const repeats = Buffer.alloc(size - 1, 0x80 + 62);
  session.write(headFrames(call.id, Buffer.concat([fieldBlock(session.pairsFor(step)), entry, repeats]), true));
  return call.head().then(refusalOf, () => `reset with ${call.resetCode}`);
}

/** @type {import("./edge.js").Edge[]} */
export const SIZES = [
  atMost(HEAD, { ...requestHead, name: "a request's head", downstreams: HTTP1_DOWNSTREAMS, attempt: rawHead }),
  atMost(HEAD, {
    ...requestHead,
    name: "a request's head",
    downstreams: [HTTP2_DOWNSTREAM],
    async attempt(step, size) {
      // This client does not compress, so its block is longer than the same head in HTTP/1.1.
      const session = await step.connect();
      const pad = padFor(size, (pad) => fieldBlock(session.pairsFor({ host: step.host, fields: { pad } })));
      return refusalOf(await session.send({ host: step.host, fields: { pad } }).head());
    },
  }),
  atMost(HEAD, {
    ...requestHead,
    name: "a request's head",
    downstreams: [SPDY_DOWNSTREAM],
    async attempt(step, size) {
      const session = await step.connect();
      const block = sized(size, (pad) => plainBlock(session.pairsFor({ host: step.host, fields: { pad } })));
      return refusalOf(await session.open(block).head());
    },
  }),
  atMost(255, {
    ...requestHead,
    name: "one field under a high limit, in KiB",
    settings: { limits: { request_head: "256KiB" } },
    downstreams: [HTTP2_DOWNSTREAM],
    attempt: async (step, size) => refusalOf(await step.ask({ fields: { pad: "p".repeat(size * KIB) } })),
  }),
  atMost(HEAD / KIB - 1, {
    ...requestHead,
    name: "a head that swells when decoded, in KiB",
    downstreams: [HTTP2_DOWNSTREAM],
    attempt: repeatedField,
  }),
  atMost(HEAD, {
    ...requestHead,
    name: "a request's target",
    says: "414 limits.request_head",
    attempt(step, size) {
      const line = (pad) => `GET /${pad} HTTP/1.1`;
      return answerTo(step, size > HEAD ? step.head(sized(size, line)) : sized(size, (pad) => step.head(line(pad))));
    },
  }),
  atMost(HEAD, {
    ...requestHead,
    name: "a request's trailers",
    attempt(step, size) {
      const trailers = sized(size, (pad) => `Pad: ${pad}\r\n\r\n`);
      return answerTo(step, step.head("PUT / HTTP/1.1", CHUNKED), "0\r\n", trailers);
    },
  }),
  atMost(256, {
    name: "a request's fields",
    covers: ["limits.request_fields"],
    // Or a hundred times the fields would meet this limit first.
    settings: { limits: { request_head: "1MiB" } },
    downstreams: HTTP1_DOWNSTREAMS,
    says: "431 limits.request_fields",
    attempt: manyFields,
  }),
  atMost(32, {
    name: "a request's fields",
    covers: ["limits.request_fields"],
    settings: { limits: { request_fields: 32 } },
    downstreams: [HTTP2_DOWNSTREAM, SPDY_DOWNSTREAM],
    says: "431 limits.request_fields",
    attempt: manyFields,
  }),
  atMost(HEAD, { ...responseHead, name: "a response's head", downstreams: DOWNSTREAMS }),
  atMost(100_000, {
    ...responseHead,
    name: "a response's head, as set",
    settings: { limits: { response_head: 100_000 } },
  }),
  atMost(3000, {
    ...requestHead,
    name: "a request's head, as set",
    settings: { limits: { request_head: 3000 } },
    attempt: rawHead,
  }),
  atMost(20, {
    name: "a response's fields",
    covers: ["limits.response_fields"],
    settings: { limits: { response_fields: 20 } },
    says: "502 limits.response_fields",
    prepare: (step) => step.daemon.removeRoute(step.host),
    async attempt(step, count) {
      const { call, peer } = await step.begin();
      peer.respond(200, { A: Array(count - 1).fill("b") });
      return refusalOf(await call.head());
    },
  }),
  ...[false, true].map((streaming) =>
    atMost(BODY, {
      name: `a body of ${streaming ? "unknown" : "stated"} length`,
      covers: ["limits.request_body"],
      settings: { limits: { request_body: BODY } },
      downstreams: DOWNSTREAMS,
      says: "413 limits.request_body",
      attempt: (step, size) => sendBody(step, size, streaming),
    }),
  ),
  atMost(BODY / 2, {
    name: "a body, by its route's rule",
    settings: { limits: { request_body: KIB } },
    says: "413 limits.request_body",
    prepare: (step) => step.rule({ request_body: BODY / 2 }),
    attempt: (step, size) => sendBody(step, size, true),
  }),
  atMost(16 * KIB, {
    name: "a chunk's size line",
    says: "400, bad_chunk",
    async attempt(step, size) {
      const line = sized(size, (pad) => `1;${pad}\r\n`);
      const client = await step.raw(step.head("PUT / HTTP/1.1", CHUNKED), line, "x\r\n0\r\n\r\n");
      return `${(await client.readHead()).status}, ${(await step.logged()).cause}`;
    },
  }),
  {
    name: "an access line",
    isQuick: true,
    says: "cut",
    under: async (step) => assert.equal(await loggedTarget(step, 2048), "whole"),
    past: (step) => loggedTarget(step, 2049),
    far: async (step) => assert.equal(await loggedTarget(step, HEAD - KIB), "cut"),
  },
];

async function sendBody(step, size, streaming) {
  const call = await step.send({ method: "PUT", streaming, length: streaming ? undefined : size });
  void upload(call, size);
  return refusalOf(await call.head());
}

/** Goes on after a refusal, for as long as the router takes it. */
async function upload(call, size) {
  const piece = Buffer.alloc(64 * KIB);
  for (let left = size; left > 0; left -= piece.length) if (!(await call.write(piece.subarray(0, left)))) return;
  await call.end();
}

async function loggedTarget(step, length) {
  const target = "/".padEnd(length, "t");
  await step.ask({ target });
  const line = await step.logged();
  assert.ok(JSON.stringify(line).length < 4096, "the line is over 4,096 bytes");
  return line.target === target ? "whole" : "cut";
}
