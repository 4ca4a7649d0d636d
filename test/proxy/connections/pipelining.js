import t from "tap";
import { casesFrom, chunk, KB, lastChunk, MB, Payload, runCases } from "../../../testkit/index.js";

/** Answers with the request's target and body. */
function echo(request, response) {
  let body = "";
  request.on("data", (piece) => (body += piece)).on("end", () => response.end(request.url + body));
}

const CLOSING = {
  "HTTP/1.1 with Connection: close": ["GET /only HTTP/1.1", { Connection: "close" }],
  "close in a token list": ["GET /only HTTP/1.1", { Connection: "keep-alive, CLOSE" }],
  "HTTP/1.0": ["GET /only HTTP/1.0", {}],
};

const http1 = {
  async "pipelined requests of every framing are answered in order"(t, stage) {
    await stage.app({ handler: echo });
    const client = await stage.raw(
      stage.head("GET /1 HTTP/1.1"),
      stage.head("POST /2 HTTP/1.1", { "Content-Length": 5 }) + "sized",
      stage.head("HEAD /3 HTTP/1.1"),
      stage.head("POST /4 HTTP/1.1", { "Transfer-Encoding": "chunked" }) + chunk("chunked") + lastChunk({ Sum: 1 }),
      stage.head("GET /5 HTTP/1.1", { Host: "nowhere.test" }),
      stage.head("POST /6 HTTP/1.1", { "Content-Length": 4 }) + "crlf\r\n",
      stage.head("GET /7 HTTP/1.1", { Connection: "close" }),
    );
    const answers = [];
    for (const method of ["GET", "POST", "HEAD", "POST", "GET", "POST", "GET"]) {
      const { status, body } = await client.readMessage(method);
      answers.push(status === 200 ? body : status);
    }
    t.same(answers, ["/1", "/2sized", "", "/4chunked", 404, "/6crlf", "/7"]);
    t.equal(await client.readToEnd(), "");
  },

  async "a quick answer waits behind a slow one"(t, stage) {
    await stage.app({ uri: `quick.${stage.host}`, name: "quick" });
    const { client, peer } = await stage.beginRaw(
      stage.head(),
      stage.head("GET / HTTP/1.1", { Host: `quick.${stage.host}` }),
    );
    t.equal((await stage.fetch({ host: `quick.${stage.host}` })).body, "quick", "other clients do not wait");
    peer.respond(200, {}, "slow");
    t.same([(await client.readMessage()).body, (await client.readMessage()).body], ["slow", "quick"]);
  },

  async "300 requests in one write, then a half-close, are all answered"(t, stage) {
    await stage.app({ handler: echo });
    const targets = Array.from({ length: 300 }, (_, index) => `/${index}`);
    const client = await stage.raw();
    client.end(targets.map((target) => stage.head(`GET ${target} HTTP/1.1`, { Padding: "p".repeat(400) })).join(""));
    const bodies = [];
    while (bodies.length < targets.length) bodies.push((await client.readMessage()).body);
    t.same(bodies, targets);
    t.equal(await client.readToEnd(), "");
  },

  async "10,000 requests that the router answers itself do not exhaust its stack"(t, stage) {
    const client = await stage.raw();
    client.end(stage.head().repeat(10_000));
    t.equal((await client.readToEnd()).match(/^HTTP\/1.1 404 /gm).length, 10_000);
  },

  async "a client cannot pile up requests behind one that waits"(t, stage) {
    const { client } = await stage.beginRaw(stage.head());
    const batch = stage.head("GET / HTTP/1.1", { Padding: "p".repeat(KB) }).repeat(256);
    t.ok(await new Payload().pourUntilStalled(160 * MB, () => client.write(batch)), "the sender is stopped");
    client.reset();
  },

  async "a malformed request is answered after the good one before it"(t, stage) {
    const { client, peer } = await stage.beginRaw(stage.head(), "nonsense\r\n\r\n");
    peer.respond(200, {}, "good");
    t.equal((await client.readMessage()).body, "good");
    t.equal((await client.readMessage()).status, 400);
  },

  async "a body that looks like a request stays a body when there is no route"(t, stage) {
    const app = await stage.app();
    const hidden = stage.head("GET /hidden HTTP/1.1");
    const client = await stage.raw(
      stage.head("POST / HTTP/1.1", { Host: "nowhere.test", "Content-Length": hidden.length }),
      hidden,
      stage.head("GET /last HTTP/1.1", { Connection: "close" }),
    );
    t.equal((await client.readMessage()).status, 404);
    await client.ended();
    t.notOk(app.requests.some(({ target }) => target === "/hidden"));
  },

  async "requests may arrive a byte at a time"(t, stage) {
    await stage.app({ handler: echo });
    const client = await stage.raw();
    const first =
      stage.head("POST /1 HTTP/1.1", { "Transfer-Encoding": "chunked" }) + "3;x\r\none\r\n0\r\nA: 1\r\n\r\n";
    for (const byte of first + stage.head("POST /2 HTTP/1.1", { "Content-Length": 3 }) + "two") {
      await client.write(byte);
      await new Promise(setImmediate);
    }
    t.same([(await client.readMessage()).body, (await client.readMessage()).body], ["/1one", "/2two"]);
  },

  ...casesFrom("one response, then the end, and nothing more is served:", CLOSING, async (t, stage, head) => {
    const app = await stage.app();
    const client = await stage.raw(stage.head(...head), stage.head("GET /extra HTTP/1.1"));
    const { body, fields } = await client.readMessage();
    t.same([body, fields.get("connection")], ["app", "close"]);
    t.same([await client.readToEnd(), client.ending], ["", "fin"]);
    t.same(
      app.requests.map(({ target }) => target),
      ["/only"],
    );
  }),

  async "HTTP/1.0 keeps its connection when it asks to"(t, stage) {
    const head = stage.head("GET / HTTP/1.0", { Connection: "Keep-Alive" });
    const { client, peer } = await stage.beginRaw(head);
    peer.respond(200, {}, "one");
    t.match((await client.readMessage()).fields.get("connection"), /^keep-alive$/i);
    client.write(head);
    await peer.readHead();
    peer.respond(200, {}, "two");
    t.equal((await client.readMessage()).body, "two");
  },

  async "a client that half-closes after its request still gets the response"(t, stage) {
    await stage.app({ handler: echo });
    const client = await stage.raw();
    client.end(stage.head("POST /sent HTTP/1.1", { "Content-Length": 4 }), "data");
    t.equal((await client.readMessage()).body, "/sentdata");
    t.equal(await client.readToEnd(), "");
  },

  ...casesFrom(
    "the connection ends when a client half-closes after",
    { nothing: "", "half a head": "GET / HT" },
    async (t, stage, text) => {
      const client = await stage.raw();
      client.end(text);
      t.match(await client.readToEnd(), /^$|^HTTP\/1.1 400 /);
    },
  ),
};

runCases(t, { settings: { access_log: "off", timeouts: { half_closed: "1m" } }, http1 });
