import t from "tap";
import {
  casesFrom,
  chunk,
  clientFrame,
  eventually,
  KB,
  MB,
  needing,
  noise,
  PROTOCOL_DOWNSTREAMS,
  request,
  runCases,
  serverFrame,
} from "../../../testkit/index.js";
import { startRouter } from "../../../testkit/in-process-router.js";

const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

async function startResponse({ call, peer }) {
  peer.write(CHUNKED, chunk("some"));
  await call.head();
}

/** What happens to a POST that has reached its backend, and what the line must then say. */
const ENDINGS = {
  "the client leaves while it waits": [({ call }) => call.cancel(), { status: 499, ended_by: "client", phase: "wait" }],
  "the client leaves during the response": [
    (ends) => startResponse(ends).then(() => ends.call.cancel()),
    { status: 200, ended_by: "client", phase: "response" },
  ],
  "the backend closes without a response": [
    ({ peer }) => peer.close(),
    { status: 502, ended_by: "backend", phase: "wait" },
  ],
  "the backend talks nonsense": [({ peer }) => peer.write("nonsense\r\n\r\n"), { status: 502, ended_by: "backend" }],
  "the backend dies during the response": [
    (ends) => startResponse(ends).then(() => ends.peer.close()),
    { status: 200, ended_by: "backend", phase: "response" },
  ],
};

/** The case's one line. A later request's line proves that no second one is on its way. */
async function onlyLine(t, stage) {
  const line = await stage.logged();
  await stage.fetch({ host: `after.${stage.host}` });
  await stage.logged({ host: `after.${stage.host}` });
  t.equal(stage.daemon.logs.filter(({ host }) => host === stage.host).length, 1, "one line");
  return line;
}

async function assertFailureLogged(t, stage, expected) {
  const line = await onlyLine(t, stage);
  t.has(line, expected);
  t.match(line.cause, /^(?!complete$)\w+$/);
}

const everyDownstream = {
  ...casesFrom("a complete exchange of", { "a few bytes": 5, megabytes: 2 * MB }, async (t, stage, size) => {
    const before = Date.now();
    const { call, peer, received, backend } = await stage.begin({ method: "PUT", target: "/a?b=c", body: noise(size) });
    await peer.body(received).rest();
    peer.respond(201, {}, noise(size + 2));
    await call.response();
    const line = await onlyLine(t, stage);
    t.has(line, {
      level: 30,
      msg: "request",
      method: "PUT",
      target: "/a?b=c",
      protocol: stage.downstream.protocol,
      status: 201,
      bytes_in: size,
      bytes_out: size + 2,
      backend: backend.address,
      attempts: 1,
      request_id: received.fields.get("x-vcap-request-id"),
      cause: "complete",
    });
    t.match(line.client, /^127\.0\.0\.1(:\d+)?$/);
    t.ok(line.duration_ms >= 0 && line.duration_ms <= Date.now() - before + 1000, "duration_ms");
    t.ok(Math.abs(new Date(line.time) - before) < 60_000, "time");
  }),

  ...casesFrom("says who ended it when", ENDINGS, async (t, stage, [happen, expected]) => {
    await happen(await stage.begin({ method: "POST" }));
    await assertFailureLogged(t, stage, expected);
  }),

  async "the client leaves during its upload"(t, stage) {
    (await stage.begin({ method: "PUT", length: 10 })).call.cancel();
    await assertFailureLogged(t, stage, { status: 499, ended_by: "client", phase: "request" });
  },

  async "there is no route"(t, stage) {
    await stage.fetch();
    await assertFailureLogged(t, stage, { status: 404, ended_by: "router", attempts: 0 });
  },

  async "the backend refuses"(t, stage) {
    const dead = stage.closedPort();
    await stage.route(dead);
    await stage.fetch();
    await assertFailureLogged(t, stage, { status: 502, ended_by: "backend", phase: "connect", backend: dead.address });
  },

  ...needing(
    "websockets",
    casesFrom("a tunnel has one line, when it is closed by the", ["client", "backend"], async (t, stage, closer) => {
      const { client, peer, backend } = await stage.tunnel();
      const [up, down] = [clientFrame(noise(100 * KB)), serverFrame("down")];
      client.write(up);
      peer.write(down);
      await Promise.all([peer.read(up.length), client.read(down.length)]);
      const [first, second] = closer === "client" ? [client, peer] : [peer, client];
      first.end();
      await second.ended();
      second.end();
      t.has(await onlyLine(t, stage), {
        msg: "tunnel",
        status: 101,
        phase: "tunnel",
        ended_by: closer,
        cause: "complete",
        backend: backend.address,
        bytes_in: up.length,
        bytes_out: down.length,
      });
    }),
  ),

  ...needing(
    "websockets",
    casesFrom("a tunnel is reset by the", ["client", "backend"], async (t, stage, closer) => {
      const { client, peer } = await stage.tunnel();
      (closer === "client" ? client : peer).reset();
      await assertFailureLogged(t, stage, { msg: "tunnel", ended_by: closer });
    }),
  ),

  async "a client's text stays text, and its credentials stay out"(t, stage) {
    const target = '/","status":200,"x":"\\\x9b31m';
    await stage.fetch({
      target: Buffer.from(target).toString("latin1"),
      fields: { Authorization: "Bearer hunter2", Cookie: "id=hunter2" },
    });
    t.has(await stage.logged(), { status: 404, target });
    t.notMatch(stage.daemon.stdout, /hunter2|\x9b/);
  },
};

const http1 = {
  async "a malformed request is logged, without its terminal escapes"(t, stage) {
    const from = stage.daemon.logs.length;
    await (await stage.raw(stage.head("GET /\x1b[2J HTTP/1.1"))).readMessage();
    const line = await stage.daemon.waitForLog({ msg: "request", status: 400 }, { from });
    t.has(line, { ended_by: "router", phase: "request" });
    t.notOk(stage.daemon.stdout.includes("\x1b"));
  },
};

t.test("what a line says", async (t) => runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, everyDownstream, http1 }));

t.test("a request that reaches no backend is logged with its trace and its true forwarding fields", async (t) => {
  const log = { format: "gorouter" };
  const daemon = await startRouter(t, { settings: { log, tracing: { b3: true } } });
  const fields = { "X-Forwarded-For": "203.0.113.9" };
  const response = await request(daemon.port, { host: "nowhere.test", fields });
  const [line] = await eventually(() => /^nowhere\.test .*/m.exec(daemon.stdout), "its line");
  t.match(line, ' x_forwarded_for:"127.0.0.1" x_forwarded_proto:"http" ');
  t.match(line, ` x_b3_traceid:"${response.fields.get("x-vcap-request-id").replaceAll("-", "")}" `);
});
