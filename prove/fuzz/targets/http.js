// An input is a byte that picks the reader, a byte that picks the limits, and the wire.
import assert from "node:assert/strict";
import { FAILURES } from "#lib/proxy/failures";
import { BodyWriter } from "#lib/protocols/http1/body-writer";
import { DecodedField } from "#lib/protocols/http/decoded-field";
import { withoutNames } from "#lib/protocols/http/fields";
import { Field } from "#lib/protocols/http/known-fields";
import { BodyLength } from "#lib/protocols/http/message";
import { RequestParser } from "#lib/protocols/http1/request-parser";
import { ResponseParser } from "#lib/protocols/http1/response-parser";
import {
  newRequestSection,
  newResponseSection,
  newTrailerSection,
  toRequest,
  toResponse,
  toTrailers,
} from "#lib/protocols/streams/heads";
import { pairsOf, parseAll } from "../../../test/protocols/http1/helpers.js";
import { cut, diceOf } from "./cutting.js";
import { GUARDED, Model, trim, unguarded } from "./http-model.js";

const LIMITS = [
  { head: 65_536, fields: 256 },
  { head: 300, fields: 8 },
  { head: 64, fields: 2 },
];
const NO_LIMITS = { head: Infinity, fields: Infinity };

const assertNamed = (failure) => assert.ok(Object.hasOwn(FAILURES, failure), "a failure has no name");
const asModelled = (messages, startOf) =>
  messages.map((one) => ({ start: startOf(one), fields: one.fields, body: one.body, trailers: one.trailers }));

/**
 * @param {() => import("#lib/protocols/http1/parser").Parser} makeParser
 * @param {string} wire
 * @param {import("../../../testkit/random.js").Random} random
 * @returns {object[]} the messages
 */
function parseWholeAndCut(makeParser, wire, random) {
  const whole = parseAll(makeParser(), [wire]);
  assert.deepEqual(parseAll(makeParser(), cut(wire, random)), whole);
  if (whole.failure !== null) assertNamed(whole.failure);
  return whole.messages;
}

/** @typedef {(wire: string, limits: {head: number, fields: number}, random: import("../../../testkit/random.js").Random) => void} Reader */

/** @type {Reader} */
function requests(wire, limits, random) {
  const messages = parseWholeAndCut(() => new RequestParser(limits.head, limits.fields), wire, random);
  const startOf = ({ method, target, host, keepAlive }) => [method, target, host, keepAlive];
  assert.deepEqual(asModelled(messages, startOf), new Model(wire, limits).requests());
  for (const { upgrade, body } of messages) {
    assert.doesNotMatch(upgrade ?? "", /(^|, )(h2c?|http|tls)(\/|,|$)/i);
    if (body !== "") assert.doesNotMatch(upgrade ?? "", /(^|, )websocket(,|$)/i);
  }
  if (messages[0]?.trailers) assertRewritten(messages[0], random);
}

/**
 * What the router writes of a body must read back as that body.
 * @param {{bodyLength: number, body: string, trailers: string[][]}} request
 * @param {import("../../../testkit/random.js").Random} random
 */
function assertRewritten({ bodyLength, body, trailers }, random) {
  let wire = "";
  const writer = new BodyWriter({
    write: (bytes, start, end) => (wire += bytes.toString("latin1", start, end)),
    writeText: (text) => (wire += text),
  });
  wire = `PUT / HTTP/1.1\r\n${writer.begin(bodyLength, true)}\r\n`;
  for (const piece of ["", ...cut(body, random)]) writer.write(Buffer.from(piece, "latin1"), 0, piece.length);
  writer.end(trailers.map(([name, value]) => `${name}: ${value}\r\n`).join(""));
  const model = new Model(wire, NO_LIMITS);
  const [read] = model.requests();
  assert.deepEqual([read.body, read.trailers, model.at], [body, trailers, wire.length]);
}

/**
 * @param {boolean} answersHead
 * @returns {Reader}
 */
const responses = (answersHead) => (wire, limits, random) => {
  const messages = parseWholeAndCut(
    () => Object.assign(new ResponseParser(limits.head), { answersHead }),
    wire,
    random,
  );
  const modelled = new Model(wire, { ...limits, fields: Infinity }).responses(answersHead);
  assert.deepEqual(
    asModelled(messages, ({ status, reason }) => [status, trim(reason)]),
    modelled,
  );
};

/**
 * @param {string[][]} pairs
 * @returns {string[][]} the fields that HTTP/1.1 is to carry for them
 */
function carried(pairs) {
  const cookies = pairs.filter(([name]) => name === "cookie").map(([, value]) => value);
  const fields = pairs.filter(([name]) => !/^(:|host$|cookie$)/.test(name));
  const host = pairs.find(([name]) => /^(:authority|host)$/.test(name));
  if (host) fields.push(["host", host[1]]);
  if (cookies.length > 0) fields.push(["cookie", cookies.join("; ")]);
  const isHopByHop = ([name]) => /^(connection|keep-alive|proxy-connection|transfer-encoding|upgrade)$/.test(name);
  assert.ok(!fields.some(isHopByHop), "a field of one connection was let through");
  return fields.map(([name, value]) => [name, trim(value)]);
}

/** @param {import("#lib/protocols/http/fields").Fields} fields */
function assertLookups(fields) {
  const pairs = pairsOf(fields.without(0));
  const [last] = pairs.at(-1);
  const valuesOf = (wanted) => pairs.filter(([name]) => name === wanted).map(([, value]) => value);
  assert.equal(fields.named(last), valuesOf(last).join(", "));
  assert.deepEqual(fields.each(Field.Cookie), valuesOf("cookie"));
  assert.deepEqual(
    pairsOf(withoutNames(fields.without(0), [last])),
    pairs.filter(([name]) => name !== last),
  );
}

/**
 * Whatever is accepted must say just what the fields said. They are `name=value`, with `|` between them.
 * @param {boolean} hasEnded
 * @returns {Reader}
 */
const translations = (hasEnded) => (wire, limits) => {
  const pairs = wire.split("|").map((field) => /^([^=]*)=?(.*)$/s.exec(field).slice(1));
  const filled = (section) => {
    for (const pair of pairs) section.add(DecodedField.of(...pair));
    return section;
  };
  const first = (pattern) => pairs.find(([name]) => pattern.test(name))?.[1] ?? "";

  const section = filled(newRequestSection({ requestHead: limits.head, requestFields: limits.fields }));
  // A session checks which pseudo-fields there are.
  const request =
    section.failure ?? (section.method === "" ? "bad_start_line" : toRequest(section, "HTTP/2.0", hasEnded));
  if (typeof request === "string") assertNamed(request);
  else {
    const host = trim(first(/^(:authority|host)$/));
    assert.deepEqual([request.method, request.target, request.host], [first(/^:method$/), first(/^:path$/), host]);
    const lines = request.fields.without(0);
    assert.deepEqual(pairsOf(lines), carried(pairs));
    const head = `${request.method} ${request.target} HTTP/1.1\r\n${lines}\r\n`;
    assert.equal(new Model(head, limits).requests().length, 1, "a head passes that HTTP/1.1 would refuse");
    assertLookups(request.fields);
    const length = parseInt(first(/^content-length$/));
    assert.equal(request.bodyLength, length >= 0 ? length : hasEnded ? BodyLength.None : BodyLength.Unknown);
    assert.ok(!hasEnded || request.bodyLength <= 0, "a body is owed on a stream that has ended");
  }

  const response = toResponse(filled(newResponseSection(limits.head)), wire.length % 4 === 0, hasEnded);
  if (typeof response === "string") assertNamed(response);
  else {
    assert.equal(response.status, parseInt(first(/^:status$/)));
    assert.deepEqual(pairsOf(response.fields.without(0)), carried(pairs));
    assert.ok(!hasEnded || !response.hasBody, "a body is awaited on a stream that has ended");
  }

  const trailers = toTrailers(filled(newTrailerSection(limits.head)));
  if (trailers !== null) assert.deepEqual(pairsOf(trailers), unguarded(carried(pairs)));
};

const READERS = [requests, responses(false), responses(true), translations(false), translations(true)];
const CHUNKS = "Transfer-Encoding: chunked\r\n\r\n3;a=b\r\nabc\r\n0A\r\n0123456789\r\n0\r\nX-Sum: 1\r\nHost: b\r\n\r\n";

/** @type {import("../parts.js").Target} */
export const target = {
  run(input) {
    const [reader = 0, limits = 0] = input;
    READERS[reader % READERS.length](input.toString("latin1", 2), LIMITS[limits % LIMITS.length], diceOf(input));
  },
  seeds: [
    "\0\0GET /a?b HTTP/1.1\r\nHost: a.test:80\r\nConnection: Upgrade\r\nUpgrade: websocket, h2c\r\n\r\n",
    "\0\0POST http://[::1]/a HTTP/1.0\r\nContent-Length: 2\r\nExpect: 100-continue\r\n\r\nhi\r\nOPTIONS * HTTP/1.1\r\n\r\n",
    `\0\0PUT / HTTP/1.1\r\n${CHUNKS}GET / HTTP/1.1\r\n\r\n`,
    `\x01\0HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n${CHUNKS}HTTP/1.0 200\r\n\r\nrest`,
    "\x01\0HTTP/1.1  200 OK\nA : b\n c\nContent-Length: 1\nTransfer-Encoding: chunked\n\n1 \na\n0\nB: c\n\n",
    "\x02\0HTTP/1.1 304 \r\nContent-Length: 2\r\nConnection: close, x\r\n\r\n",
    "\x03\0:method=POST|:path=/|:authority=a.test|host=A.test|cookie=a|cookie=b|content-type=application/grpc",
    "\x04\0:method=GET|:path=/|host=a.test|content-length=0|te=trailers",
    "\x03\0:method=CONNECT|:authority=a.test|host=b.test",
    "\0\0OPTIONS https://a.test HTTP/1.1\r\nHost: b\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nCONNECT / HTTP/1.1\r\n\r\n",
    `\0\0PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;${"a".repeat(16_380)}\r\na\r\n0\r\n\r\n`,
    "\x04\0:method=OPTIONS|:path=*|:authority=a.test",
    "\x04\0:status=200|content-length=0|x=y",
    "\x03\0x-sum=1|host=b|x-forwarded-for=c",
  ],
  words: [
    ...["\r\n", "\r\n\r\n", ": ", ", ", ";", "_", "=", "|", "*", "HTTP/1.0", "HTTP/2.0", "https://", "[::1]", ":80"],
    ...["CONNECT", "OPTIONS", "HEAD", "204", "304", "101", "chunked", "gzip", "close", "keep-alive", "upgrade", "h2"],
    ...["999999999999999", "1fffffffffffff", "20000000000000", "0\r\n\r\n", "|:path=", "|:status=", "|cookie="],
    ...["\r\nContent-Length: 1", "\r\nTransfer-Encoding: chunked", "|content-length=1"],
    ...GUARDED.flatMap((name) => [`\r\n${name}: `, `|${name}=`]),
  ],
  separator: "\r\n",
  longest: 20_000,
};
