import { closeSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import {
  casesFrom,
  chunk,
  clientFrame,
  eachTransport,
  eventually,
  formatHead,
  KB,
  MB,
  noise,
  request,
  needing,
  runCases,
  serverFrame,
  spawnDaemon,
  startApp,
  startDaemon,
  temporaryDirectory,
} from "../../testkit/index.js";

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

const everyFront = {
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
      protocol: stage.front.protocol,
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

/** Makes about 6 MB of log lines, more than a pipe and the router's own queue hold together. */
async function assertTrafficFlows(t, daemon) {
  const wire = await daemon.connect();
  wire.end(formatHead(`GET /${"t".repeat(2 * KB)} HTTP/1.1`, { Host: "nowhere.test" }).repeat(2500));
  t.equal((await wire.readToEnd()).match(/^HTTP\/1.1 404 /gm).length, 2500);
  await daemon.addRoute("later.test", await startApp(t, { name: "later" }));
  t.equal((await request(daemon.port, { host: "later.test" })).body, "later", "routes still change and are served");
}

t.test("what a line says", async (t) => runCases(t, { concurrently: true, everyFront, http1 }));

eachTransport(t, async (t, transport) => {
  t.jobs = 2;
  t.test("a stdout that nobody reads blocks no traffic", async (t) => {
    const daemon = await startDaemon(t, { transport });
    daemon.child.stdout.pause();
    await assertTrafficFlows(t, daemon);
    daemon.child.stdout.resume();
    const recovered = async () => {
      await request(daemon.port, { host: "recovered.test" });
      return daemon.logs.some(({ host }) => host === "recovered.test");
    };
    t.ok(await eventually(recovered, "the log to resume"));
    t.doesNotThrow(
      () =>
        daemon.stdout
          .trimEnd()
          .split("\n")
          .forEach((line) => JSON.parse(line)),
      "no line is torn",
    );
  });

  t.test("a stdout that has been closed blocks no traffic", async (t) => {
    const daemon = await startDaemon(t, { transport });
    daemon.child.stdout.destroy();
    await assertTrafficFlows(t, daemon);
  });

  t.test("a full stdout blocks no traffic", async (t) => {
    const stdout = openSync("/dev/full", "w");
    const daemon = spawnDaemon(t, { transport, stdout });
    closeSync(stdout);
    const serving = () =>
      daemon.status().then(
        (status) => status.workers.length > 0 && status,
        () => false,
      );
    daemon.port = (await eventually(serving, "the router to serve")).listeners.http.port;
    await assertTrafficFlows(t, daemon);
  });

  t.test("a full log file blocks no traffic, and is reported", async (t) => {
    const daemon = await startDaemon(t, { transport, settings: { access_log: "/dev/full" } });
    await assertTrafficFlows(t, daemon);
    t.ok(await daemon.waitForLog(({ level }) => level >= 40));
    t.equal((await daemon.stop()).code, 0);
  });

  t.test("two workers write whole lines to one file, and lose none at a stop", async (t) => {
    const file = join(temporaryDirectory(), "access.log");
    const daemon = await startDaemon(t, { transport, settings: { workers: 2, access_log: file } });
    const targets = Array.from({ length: 100 }, (_, index) => `/${index}/${"t".repeat(index * 10)}`);
    await Promise.all(targets.map((target) => request(daemon.port, { target })));
    await daemon.stop();
    const lines = readFileSync(file, "utf8").trimEnd().split("\n");
    t.same(lines.map((line) => JSON.parse(line).target).sort(), targets.sort());
    t.notOk(
      daemon.logs.some(({ msg }) => msg === "request"),
      "and none goes to stdout",
    );
  });

  t.test("off", async (t) => {
    const daemon = await startDaemon(t, { transport, settings: { access_log: "off" } });
    t.equal((await request(daemon.port)).status, 404);
    await daemon.stop();
    t.notOk(daemon.logs.some(({ msg }) => msg === "request"));
  });
});

t.test("a request that reaches no backend is logged with its trace and its true forwarding fields", async (t) => {
  const log = { format: "gorouter" };
  const daemon = await startDaemon(t, { settings: { log, tracing: { b3: true } } });
  const fields = { "X-Forwarded-For": "203.0.113.9" };
  const response = await request(daemon.port, { host: "nowhere.test", fields });
  const [line] = await daemon.waitForOutput(/^nowhere\.test .*/m);
  t.match(line, ' x_forwarded_for:"127.0.0.1" x_forwarded_proto:"http" ');
  t.match(line, ` x_b3_traceid:"${response.fields.get("x-vcap-request-id").replaceAll("-", "")}" `);
});
