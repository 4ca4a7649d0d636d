import t from "tap";
import { casesFrom, CUT_SHORT, PROTOCOL_DOWNSTREAMS, runCases } from "../../../testkit/index.js";

// In these tables `HOST` stands for the case's host.
const get = (lines) => `GET / HTTP/1.1\r\nHost: HOST\r\n${lines}\r\n\r\n`;
const post = (lines, body = "0\r\n\r\n") => `POST / HTTP/1.1\r\nHost: HOST\r\n${lines}\r\n\r\n${body}`;
const chunked = (body) => post("Transfer-Encoding: chunked", body);
const line = (text) => `${text}\r\nHost: HOST\r\n\r\n`;
const host = (value) => `GET / HTTP/1.1\r\nHost: ${value}\r\n\r\n`;

const AMBIGUOUS = {
  "Content-Length with Transfer-Encoding": post("Content-Length: 5\r\nTransfer-Encoding: chunked"),
  "Transfer-Encoding with Content-Length": post("Transfer-Encoding: chunked\r\nContent-Length: 0"),
  "two different lengths": post("Content-Length: 5\r\nContent-Length: 4"),
  "a list of different lengths": post("Content-Length: 5, 4"),
  "a signed length": post("Content-Length: +5"),
  "a negative length": post("Content-Length: -5"),
  "a hexadecimal length": post("Content-Length: 0x5"),
  "a length with an exponent": post("Content-Length: 5e0"),
  "a length with a space in it": post("Content-Length: 0 5"),
  "an empty length": post("Content-Length:"),
  "a length past 64 bits": post("Content-Length: 18446744073709551621"),
  "Transfer-Encoding on HTTP/1.0": "POST / HTTP/1.0\r\nHost: HOST\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
  "two Host fields": get("Host: other.test"),
  "two equal Host fields": get("Host: HOST"),
  "a list of hosts": host("HOST, other.test"),
  "a host with a path": host("HOST/admin"),
  "a host with a space": host("HOST x"),
  "a host with a user": host("HOST:80@other.test"),
  "a host with a port that is no number": host("HOST:http"),
  "a space before a colon": get("X-A : 1"),
  "a tab before a colon": post("Transfer-Encoding\t: chunked"),
  "a space before the first field": "GET / HTTP/1.1\r\n Host: HOST\r\n\r\n",
  "a folded line": get("X-A: 1\r\n 2"),
  "a line folded with a tab": get("X-A: 1\r\n\tContent-Length: 5"),
  "a field without a colon": get("nonsense"),
  "a field without a name": get(": 1"),
  "a name that is no token": get("X(A): 1"),
  "a name with a byte past ASCII": get("X-\xe9: 1"),
  "a NUL in a value": get("X-A: 1\x002"),
  "a bare CR in a value": get("X-A: 1\rX-B: 2"),
  "a bare LF between fields": get("X-A: 1\nX-B: 2"),
  "a bare LF after the request line": "GET / HTTP/1.1\nHost: HOST\r\n\r\n",
  "bare LFs throughout": "GET / HTTP/1.1\nHost: HOST\n\n",
  "two spaces in the request line": line("GET  / HTTP/1.1"),
  "a tab in the request line": line("GET\t/ HTTP/1.1"),
  "a space in the target": line("GET /a b HTTP/1.1"),
  "a control byte in the target": line("GET /a\x01 HTTP/1.1"),
  "a space after the version": line("GET / HTTP/1.1 "),
  "a target without a slash": line("GET index.html HTTP/1.1"),
  "an asterisk without OPTIONS": line("GET * HTTP/1.1"),
  "an absolute target with a user": line("GET http://other.test@HOST/ HTTP/1.1"),
  "an absolute target without a host": line("GET http:///a HTTP/1.1"),
  "a method that is no token": line("G(T / HTTP/1.1"),
  "a version in lower case": line("GET / http/1.1"),
  "a version of three digits": line("GET / HTTP/1.10"),
  "no version": line("GET /"),
};

const UNSUPPORTED = {
  "an unknown coding, which leaves no way to find the end": [post("Transfer-Encoding: xchunked"), 400],
  "a coding before chunked": [post("Transfer-Encoding: gzip, chunked"), 501],
  "a coding after chunked": [post("Transfer-Encoding: chunked, identity"), 400, 501],
  "chunked twice": [post("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked"), 400, 501],
  "an empty coding": [post("Transfer-Encoding:"), 400, 501],
  "a coding behind a vertical tab": [post("Transfer-Encoding: \x0bchunked"), 400, 501],
  "a coding before a no-break space": [post("Transfer-Encoding: chunked\xa0"), 400, 501],
  "HTTP/3.0": [line("GET / HTTP/3.0"), 505],
  "HTTP/0.9": [line("GET / HTTP/0.9"), 505],
  CONNECT: [line("CONNECT HOST:443 HTTP/1.1"), 405],
};

const BAD_CHUNKS = {
  "a size that is not hexadecimal": "g\r\n",
  "a size with a prefix": "0x1\r\na\r\n",
  "a signed size": "+1\r\na\r\n",
  "a space before the size": " 1\r\na\r\n",
  "no size": "\r\n",
  "a size past 64 bits": "10000000000000001\r\na\r\n",
  "a bare LF after the size": "1\na\r\n",
  "a bare LF in an extension": "1;a\nb\r\na\r\n",
  "a bare LF after the data": "1\r\na\n",
  "more data than its size": "1\r\nabc\r\n",
  "a malformed trailer": "0\r\nnonsense\r\n",
  "a bare LF in the trailers": "0\r\nA: 1\nB: 2\r\n\r\n",
};

const UNUSUAL = {
  "empty lines before the request": ["\r\n\r\n" + post("Content-Length: 4", "data")],
  "two equal lengths": [post("Content-Length: 4\r\nContent-Length: 4", "data")],
  "a length with leading zeros": [post("Content-Length: 004", "data")],
  "a length among spaces and tabs": [post("Content-Length:\t 4 \t", "data")],
  "a coding in capitals": [post("TRANSFER-ENCODING: Chunked", "4\r\ndata\r\n0\r\n\r\n")],
  "chunk extensions": [chunked('2;a=b\r\nda\r\n2 ; c="d;\\"e"\r\nta\r\n0;last\r\n\r\n')],
  "chunk sizes with leading zeros": [chunked("00000000000000000004\r\ndata\r\n000\r\n\r\n")],
  "a method of its own": ["my-Method! / HTTP/1.1\r\nHost: HOST\r\nContent-Length: 4\r\n\r\ndata", "my-Method!"],
  "every token character in a name": [post("!#$%&'*+-.^_`|~09az: 1\r\nContent-Length: 4", "data")],
};

function fill(text, stage) {
  return text.replaceAll("HOST", stage.host);
}

async function assertRefused(t, stage, text, statuses) {
  const backend = await stage.backend();
  const client = await stage.raw(fill(text, stage), stage.head("GET /hidden HTTP/1.1"));
  const { status, fields } = await client.readMessage();
  t.ok(statuses.includes(status), `${status} is one of ${statuses}`);
  t.equal(fields.get("connection"), "close");
  t.equal(await client.readToEnd(), "", "the connection ends");
  await stage.send({ target: "/later" });
  t.equal((await (await backend.accept()).readHead()).target, "/later", "the backend saw nothing of it");
}

const http1 = {
  ...casesFrom("400:", AMBIGUOUS, (t, stage, text) => assertRefused(t, stage, text, [400])),

  ...casesFrom("refused:", UNSUPPORTED, (t, stage, [text, ...statuses]) => assertRefused(t, stage, text, statuses)),

  ...casesFrom(
    "a refused HEAD gets no body:",
    { "a bad line": "HEAD /a b HTTP/1.1\r\n", "a bad field": "HEAD / HTTP/1.1\r\nHost : a\r\n\r\n" },
    async (t, stage, text) => {
      const client = await stage.raw(text);
      t.equal((await client.readHead()).status, 400);
      t.equal(await client.readToEnd(), "");
    },
  ),

  async "a refusal that follows a HEAD has its body"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head("HEAD / HTTP/1.1"), "\0");
    peer.respond();
    await client.readMessage("HEAD");
    t.match(await client.readMessage(), { status: 400, body: /Bad Request/ });
  },

  async "a head of bare LFs is refused without waiting for more"(t, stage) {
    const client = await stage.raw(fill(AMBIGUOUS["bare LFs throughout"], stage));
    t.equal((await client.readMessage()).status, 400);
  },

  ...casesFrom("400, and the backend never sees the body end:", BAD_CHUNKS, async (t, stage, text) => {
    const { client, peer, received } = await stage.beginRaw(fill(chunked("4\r\ngood\r\n"), stage));
    client.write(text, "0\r\n\r\n", stage.head("GET /hidden HTTP/1.1"));
    t.equal((await client.readMessage()).status, 400);
    t.equal(await client.readToEnd(), "");
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
  }),

  ...casesFrom("accepted:", UNUSUAL, async (t, stage, [text, method = "POST"]) => {
    const { client, peer, received } = await stage.beginRaw(fill(text, stage));
    t.same([received.method, await peer.body(received).rest()], [method, "data"]);
    peer.respond(201);
    t.equal((await client.readMessage()).status, 201);
  }),

  async "a malformed request harms no other connection"(t, stage) {
    const { call, peer } = await stage.begin();
    const bad = await stage.raw("\x00\xff\xfe garbage\r\n\r\n");
    t.equal((await bad.readMessage()).status, 400);
    peer.respond(200, {}, "unharmed");
    t.equal((await call.response()).body, "unharmed");
  },
};

const everyDownstream = {
  async "a HEAD with a bad host is refused without a body"(t, stage) {
    const call = await stage.send({ method: "HEAD", host: "a,b" });
    const { status, fields, body } = await call.response();
    t.same([status, body], [400, ""]);
    const line = await stage.daemon.waitForLog({ request_id: fields.get("x-vcap-request-id") });
    t.has(line, { cause: "bad_host", method: "", bytes_out: 0 }, "it is logged like any that could not be read");
  },
};

runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, everyDownstream, http1 });
