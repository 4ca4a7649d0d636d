// No input is known to make the engine throw, so faults are planted in it.
import t from "tap";
import { Http2ClientSession } from "#lib/protocols/http2/client-session";
import { Http2ServerSession } from "#lib/protocols/http2/server-session";
import { SpdyServerSession } from "#lib/protocols/spdy/server-session";
import { register, startHttp2App } from "../../../testkit/http2-backends.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import { eachTransport, HTTP2_DOWNSTREAM, makeCertificate } from "../../../testkit/index.js";
import { SPDY_DOWNSTREAM } from "../../../testkit/spdy-client.js";

const certificate = makeCertificate();
const REQUEST = { host: "app.test", method: "POST", body: "some data" };

/** What an exception in each method of a session must end. */
const SERVER_METHODS = {
  onFrameHead: "connection",
  flush: "connection",
  readRequest: "exchange",
  sendHead: "exchange",
  sendData: "exchange",
  sendEnd: "exchange",
};
const CLIENT_METHODS = ["onFrameHead", "flush", "request", "sendData", "sendEnd"];

/** The next call throws. */
function plant({ prototype }, method) {
  const own = Object.getOwnPropertyDescriptor(prototype, method);
  prototype[method] = () => {
    if (own) Object.defineProperty(prototype, method, own);
    else delete prototype[method];
    throw new Error(`planted in ${method}`);
  };
}

const statusOf = (call) =>
  call.response().then(
    ({ status }) => status,
    (error) => (call.resetCode !== undefined || call.session.wire.ending ? "cut" : Promise.reject(error)),
  );

eachTransport(t, async (t, transport) => {
  const handler = (request, response) => request.resume().on("end", () => response.end("fine"));
  const [daemon, app] = await Promise.all([startRouter(t, { transport, certificate }), startHttp2App(t, handler)]);
  await register(daemon, REQUEST.host, app, { protocol: "http2" });
  const reported = t.capture(daemon.worker.clients.proxy, "reportException");

  async function connect(t, downstream) {
    const session = await downstream.connect(daemon);
    t.teardown(() => session.close());
    await session.send(REQUEST).response();
    await session.ping();
    return session;
  }

  async function assertFails(t, session, Session, method) {
    plant(Session, method);
    t.not(await statusOf(session.send(REQUEST)), 200);
    t.match(reported.args(), { length: 1, 0: [{ message: `planted in ${method}` }] });
  }

  const assertServes = async (t, session) => t.equal((await session.send(REQUEST).response()).body, "fine");

  for (const [downstream, Session] of [
    [HTTP2_DOWNSTREAM, Http2ServerSession],
    [SPDY_DOWNSTREAM, SpdyServerSession],
  ]) {
    const bystander = await connect(t, downstream);
    for (const [method, ended] of Object.entries(SERVER_METHODS)) {
      await t.test(`${downstream.name}: an exception in ${method} ends only its ${ended}`, async (t) => {
        const session = await connect(t, downstream);
        await assertFails(t, session, Session, method);
        if (ended === "connection") await session.wire.ended();
        else await assertServes(t, session);
        await assertServes(t, bystander);
      });
    }
  }

  for (const method of CLIENT_METHODS) {
    await t.test(`an exception in ${method} towards an app fails only its request`, async (t) => {
      const session = await connect(t, HTTP2_DOWNSTREAM);
      await assertFails(t, session, Http2ClientSession, method);
      await assertServes(t, session);
    });
  }

  await t.test("nothing is left behind", async (t) => t.equal(daemon.worker.deadlines.size, 0));
});
