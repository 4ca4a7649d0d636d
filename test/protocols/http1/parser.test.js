import t from "tap";
import { isText, skipText } from "#lib/protocols/http/grammar";
import { BodyLength } from "#lib/protocols/http/message";
import { isHeadRequest, RequestParser } from "#lib/protocols/http1/request-parser";
import { ResponseParser } from "#lib/protocols/http1/response-parser";
import { cutAt, parseAll } from "./helpers.js";

const parseRequest = (wire) => parseAll(new RequestParser(256, 4), [wire]);
const post = (lines, body = "") => `POST / HTTP/1.1\r\nHost: a\r\n${lines}\r\n\r\n${body}`;
const chunked = (body) => post("Transfer-Encoding: chunked", body);

t.test("what is ambiguous is refused", async (t) => {
  const refusals = {
    bad_start_line: [
      "\x16\x03\x01",
      " GET / HTTP/1.1\r\n",
      "GET  / HTTP/1.1\r\n",
      "GET /a b HTTP/1.1\r\n",
      "GET /\r\n",
      "GET / HTTP/1.1\n",
      "GET /#x HTTP/1.1\r\n",
      "GET / http/1.1\r\n",
      "GET /\0 HTTP/1.1\r\n",
    ],
    bad_target: [
      "GET * HTTP/1.1\r\n\r\n",
      "GET a/b HTTP/1.1\r\n\r\n",
      "GET http://u@a/ HTTP/1.1\r\n\r\n",
      "GET ftp://a/ HTTP/1.1\r\n\r\n",
      "GET http:///x HTTP/1.1\r\n\r\n",
    ],
    bad_host: [
      post("Host: a"),
      ...["a b", "a,b", "a/b", "u@a", "a:x", "[::1"].map((host) => `GET / HTTP/1.1\r\nHost: ${host}\r\n\r\n`),
    ],
    bad_field: ["A : b", ": b", "A", "A: b\r\n c", "A: b\nB: c", "A: b\rc", "A: \0", "A: \x7f", "\xe9: b"].map((line) =>
      post(line),
    ),
    bad_framing: [
      ...[
        "1\r\nContent-Length: 2",
        "1, 2",
        "+1",
        "-1",
        "0x1",
        "1 1",
        "",
        "1e3",
        "9".repeat(16),
        "1\r\nTransfer-Encoding: chunked",
      ].map((value) => post(`Content-Length: ${value}`)),
      ...["gzip", "chunked, gzip", "chunked, chunked", ", chunked", "", "chunked\xa0", "identity"].map((value) =>
        post(`Transfer-Encoding: ${value}`),
      ),
      "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
    ],
    bad_chunk: [
      "\r\n",
      "g",
      "-1",
      "0x1",
      "1\n",
      "1 \r\n",
      "1;a\nb",
      "1\rx",
      "1\r\nab",
      "1\r\na\n",
      "f".repeat(14),
      "0".repeat(20000),
    ].map(chunked),
    unsupported_coding: [post("Transfer-Encoding: gzip, chunked")],
    unsupported_version: ["GET / HTTP/2.0\r\n\r\n", "GET / HTTP/0.9\r\n\r\n"],
    unsupported_method: ["CONNECT a:443 HTTP/1.1\r\n\r\n"],
    target_too_long: [`GET /${"a".repeat(256)}`],
    head_too_large: [post(`A: ${"a".repeat(256)}`), chunked(`0\r\nA: ${"a".repeat(256)}`)],
    too_many_fields: [post("A: 1\r\nB: 2\r\nC: 3\r\nD: 4")],
  };
  for (const [failure, wires] of Object.entries(refusals)) {
    t.same(
      wires.filter((wire) => parseRequest(wire).failure !== failure),
      [],
      failure,
    );
  }
});

t.test("what is merely unusual is read", async (t) => {
  const first = (wire) => parseRequest(wire).messages[0];
  t.has(first("\r\n\r\nPURGE /\xc3\xa9 HTTP/1.2\r\nhOsT:\ta \r\n\r\n"), {
    method: "PURGE",
    target: "/\xc3\xa9",
    host: "a",
  });
  t.has(first("GET HTTP://A.test:80?q HTTP/1.1\r\nHost: b\r\n\r\n"), { host: "A.test:80", target: "/?q" });
  t.has(first("OPTIONS http://a HTTP/1.0\r\n\r\n"), { host: "a", target: "*", keepAlive: false });
  t.has(first(post("Content-Length: 01\r\nContent-Length: 01", "x")), { bodyLength: 1, body: "x" });
  t.has(first(post("Content_Length: 1")), { bodyLength: BodyLength.None });
  t.same(first(chunked("1 ;a\r\nx\r\n0\r\nHost: b\r\nA: \xa0\r\n\r\n")).trailers, [["a", "\xa0"]]);
  t.equal(first(post("Connection: a,,UPGRADE\r\nUpgrade: h2c, WebSocket")).upgrade, "WebSocket");
  t.equal(first(post("Connection: upgrade\r\nUpgrade: TLS/1.2")).upgrade, null);
  t.equal(first(post("Upgrade: websocket")).upgrade, null);
});

t.test("a head of exactly the limit passes", async (t) => {
  const sized = (length) => post(`A: ${"a".repeat(length - post("A: ").length)}`);
  t.equal(parseRequest(sized(256)).messages.length, 1);
  t.equal(parseRequest(sized(257)).failure, "head_too_large");
});

t.test("a refused HEAD is known for one, however its bytes are cut", async (t) => {
  const wires = {
    "HEAD /a b HTTP/1.1\r\n": true,
    [`HEAD /${"a".repeat(256)}`]: true,
    "HEADS /a b HTTP/1.1\r\n": false,
    "POST /a b HTTP/1.1\r\n": false,
    "HEAD / HTTP/1.1\r\n\r\n\0": false,
  };
  for (const [wire, isHead] of Object.entries(wires)) {
    const verdicts = Array.from(wire, (_, at) => {
      const parser = new RequestParser(256, 4);
      return parseAll(parser, cutAt(wire, [at])).failure && isHeadRequest(parser.unread);
    });
    t.strictSame([...new Set(verdicts)], [isHead], JSON.stringify(wire.slice(0, 30)));
  }
});

t.test("a response's body is where its status and its request say", async (t) => {
  const parse = (wire, answersHead = false) =>
    parseAll(Object.assign(new ResponseParser(256), { answersHead }), [wire]);
  const ended = { hasBody: false, trailers: [] };
  t.has(parse("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", true).messages[0], {
    ...ended,
    bodyLength: 9,
    keepAlive: true,
  });
  t.has(parse("HTTP/1.1 304 \r\nContent-Length: 9\r\n\r\n").messages[0], { ...ended, bodyLength: 9, keepAlive: false });
  t.has(parse("HTTP/1.1 204\r\nContent-Length: 0\r\n\r\n").messages[0], { ...ended, bodyLength: BodyLength.None });
  t.has(parse("HTTP/1.1 200 OK\r\n\r\nabc").messages[0], {
    body: "abc",
    keepAlive: false,
    bodyLength: BodyLength.Unknown,
  });
  for (const line of [
    "HTTP/1.1 20 OK",
    "HTTP/1.1 2000",
    "HTTP/1.1 099 x",
    "HTTP/2.0 200 OK",
    "HTTP/1.1 200 \0",
    "ICY 200",
  ]) {
    t.equal(parse(`${line}\r\n\r\n`).failure, "bad_start_line", JSON.stringify(line));
  }
});

t.test(
  "a value ends at its first byte that is not text, wherever that lies in a word and whatever is beside it",
  (t) => {
    const wrong = [];
    for (const filler of [0x20, 0x7e, 0x80, 0xff]) {
      for (let byte = 0; byte < 256; byte++) {
        for (let at = 0; at < 14; at++) {
          const bytes = Buffer.alloc(20, filler).subarray(3);
          bytes[at] = byte;
          if (skipText(bytes, 0, 15) !== (isText(byte) ? 15 : at)) wrong.push({ filler, byte, at });
        }
      }
    }
    t.same(wrong, []);
    t.end();
  },
);
