// What becomes of requests in flight when their endpoint is drained, or their worker leaves.
import t from "tap";
import { ControlAnnouncer } from "#lib/cli/register/control-announcer";
import { eachTransport, eventually, DOWNSTREAMS, HTTP1_DOWNSTREAMS, makeCertificate } from "../../testkit/index.js";
import { spawnCommand, Stage, startDaemon } from "../../testkit/index.js";

const certificate = makeCertificate();
const HEAD = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n";
t.jobs = 2;

/** Opens a request of each kind on each downstream, and returns what their access lines must hold once they are cut. */
async function openOfEachKind(t, daemon, downstreams, tunnelCause) {
  const expected = [];
  const open = async (downstream, fields, begin) => {
    const stage = new Stage(t, t, daemon, downstream);
    await begin(stage);
    expected.push({ host: stage.host, ended_by: "router", ...fields });
  };
  const cut = { cause: "drain_timeout" };
  for (const downstream of downstreams) {
    await open(downstream, { ...cut, status: 499 }, (stage) => stage.begin());
    await open(downstream, { ...cut, status: 200 }, async (stage) => {
      const { call, peer } = await stage.begin();
      peer.write(`${HEAD}ha`);
      await call.head();
    });
    if (tunnelCause && !downstream.lacks.includes("websockets")) {
      await open(downstream, { cause: tunnelCause, close_code: 1001 }, (stage) => stage.tunnel());
    }
  }
  if (tunnelCause) await open(downstreams[0], { cause: tunnelCause, close_code: null }, openRawTunnel);
  return expected;
}

async function openRawTunnel(stage) {
  const opened = await stage.beginRaw(stage.head("GET / HTTP/1.1", { Connection: "Upgrade", Upgrade: "tcp" }));
  opened.peer.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
  await opened.client.readHead();
  return opened;
}

function checkLines(t, daemon, expected) {
  for (const fields of expected) {
    const lines = daemon.logs.filter(({ host }) => host === fields.host);
    t.has({ count: lines.length, ...lines[0] }, { count: 1, ...fields });
  }
}

t.test("on a running router", async (t) => {
  const settings = { http2_websockets: true, drain_timeout: "300ms" };
  const daemon = await startDaemon(t, { certificate, settings });
  const newStage = (t, downstream = HTTP1_DOWNSTREAMS[0]) => new Stage(t, t, daemon, downstream);
  const drain = (t, { host }, { address }, ...flags) => {
    const command = spawnCommand(["drain", host, address, "--state-dir", daemon.stateDir, ...flags]);
    t.teardown(() => command.close());
    return command;
  };

  await t.test("drain waits for a slow POST and its streaming response, in an old worker too", async (t) => {
    const stage = newStage(t);
    const { client, peer, backend } = await stage.beginRaw(stage.head("POST / HTTP/1.1", { "Content-Length": 2 }), "a");
    t.equal((await daemon.run("upgrade")).code, 0);
    const draining = drain(t, stage, backend, "--over", "1h");
    await draining.waitForOutput(/waiting up to 3600 s for 1 request\n/);
    client.write("b");
    peer.write(`${HEAD}ha`);
    await client.readHead();
    const { code, stdout } = await daemon.run("drain", stage.host, backend.address, "--over", "0s", "--json");
    t.has({ code, ...JSON.parse(stdout) }, { code: 0, requests: 1, requests_left: 1 });
    t.notOk(draining.result, "the first still waits");
    peer.write("lf");
    t.match(await draining.exited(), { code: 0, stdout: /^Drained \S+ -> \S+\n$/ });
  });

  await t.test("at its deadline it says how many are left, even of an endpoint that has been removed", async (t) => {
    const stage = newStage(t);
    const { client, peer, backend } = await openRawTunnel(stage);
    await daemon.removeRoute(stage.host);
    const outcome = await daemon.run("drain", stage.host, backend.address, "--over", "100ms");
    t.match(outcome, { code: 0, stdout: /, with 1 request still in flight\n$/ });
    const announcement = { uris: [stage.host.toUpperCase()], host: backend.host, port: backend.port };
    const count = () => new ControlAnnouncer(daemon.control).countOpen(announcement);
    t.equal(await count(), 1, "as register counts it where the kernel lists no connections");
    for (const wire of [client, peer]) wire.close();
    await eventually(async () => (await count()) === 0, "the tunnel's end");
  });

  await t.test("what is cut when the router gives up its ports has its line", async (t) => {
    const expected = await openOfEachKind(t, daemon, [HTTP1_DOWNSTREAMS[0]], "closed_for_stop");
    await daemon.control.call("ports", { action: "shut" });
    await eventually(async () => (await daemon.control.call("ports", { action: "look" })).draining === 0, "the end");
    for (const { host } of expected) await daemon.waitForLog({ host });
    checkLines(t, daemon, expected);
  });
});

eachTransport(t, async (t, transport) => {
  const settings = { http2_websockets: true, drain_timeout: "300ms" };
  const daemon = await startDaemon(t, { transport, certificate, settings });
  const expected = await openOfEachKind(t, daemon, DOWNSTREAMS, "closed_for_stop");
  t.match(await daemon.stop(), { code: 0, stderr: /^$/ });
  checkLines(t, daemon, expected);
});
