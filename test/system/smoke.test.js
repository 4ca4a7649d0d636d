import { once } from "node:events";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import t from "tap";
import { WebSocket } from "ws";
import {
  eachTransport,
  eventually,
  isAlive,
  makeCertificate,
  MB,
  noise,
  request,
  startApp,
  startBus,
  startDaemon,
  within,
} from "../../testkit/index.js";
import { SPDY_DOWNSTREAM } from "../../testkit/spdy-client.js";

const certificate = makeCertificate();

/** Talks to the app's echo with a real client, and closes by the book. */
async function assertEchoes(t, url, options) {
  const socket = new WebSocket(url, {
    headers: { Host: "app.test" },
    ca: certificate.ca,
    servername: "localhost",
    ...options,
  });
  const next = (event) => within(once(socket, event), `the WebSocket's ${event}`);
  await next("open");
  for (const message of [Buffer.from("héllo"), Buffer.from(noise(MB), "latin1")]) {
    socket.send(message);
    t.ok((await next("message"))[0].equals(message), `${message.length} bytes are echoed`);
  }
  socket.ping("there?");
  t.equal(String((await next("pong"))[0]), "there?");
  socket.close(4001, "done");
  t.same((await next("close")).map(String), ["4001", "done"]);
}

eachTransport(t, async (t, transport) => {
  const [bus, app] = await Promise.all([startBus(t), startApp(t)]);
  const settings = { workers: 2, nats: [bus.url] };
  const daemon = await startDaemon(t, {
    transport,
    certificate,
    settings,
    args: ["--route", `app.test=${app.address}`],
  });
  const status = await daemon.status();
  t.has(status, { transport, bus: "connected" });

  await t.test("HTTP", async (t) => {
    t.has(await request(daemon.port, { host: "app.test", method: "POST", body: "data" }), { status: 200, body: "app" });
    t.equal(app.requests.at(-1).body, "data");
  });

  await t.test("TLS", async (t) => {
    t.has(await request(daemon.tlsPort, { host: "app.test", tls: { ca: certificate.ca } }), {
      status: 200,
      body: "app",
    });
    t.equal(app.requests.at(-1).headers["x-forwarded-proto"], "https");
  });

  await t.test("HTTP/2", async (t) => {
    const client = http2.connect(`https://127.0.0.1:${daemon.tlsPort}`, { ca: certificate.ca });
    t.teardown(() => client.destroy());
    const stream = client.request({ ":authority": "app.test", ":method": "POST" }).end("data");
    t.equal(await within(text(stream), "the response"), "app");
    t.equal(app.requests.at(-1).body, "data");
  });

  await t.test("SPDY", async (t) => {
    const session = await SPDY_DOWNSTREAM.connect(daemon);
    const call = session.send({ host: "app.test", method: "POST", body: noise(MB) });
    t.has(await call.response(), { status: 200, body: "app" });
    t.ok(app.requests.at(-1).body === noise(MB));
    await session.ping();
    session.close();
  });

  await t.test("a WebSocket", (t) => assertEchoes(t, `ws://127.0.0.1:${daemon.port}`, { perMessageDeflate: false }));
  await t.test("a compressed WebSocket over TLS", (t) => assertEchoes(t, `wss://127.0.0.1:${daemon.tlsPort}`));

  await t.test("a route from the bus", async (t) => {
    const answers = (wanted) => async () => (await request(daemon.port, { host: "bus.test" })).status === wanted;
    const endpoint = { host: app.host, port: app.port, uris: ["bus.test"] };
    await bus.publish("router.register", {
      ...endpoint,
      app: "shop",
      private_instance_id: "i-1",
      private_instance_index: "0",
    });
    await eventually(answers(200), "the route to come");
    t.has(app.requests.at(-1).headers, {
      "x-cf-applicationid": "shop",
      "x-cf-instanceid": "i-1",
      "x-cf-instanceindex": "0",
    });
    await bus.publish("router.unregister", endpoint);
    t.ok(await eventually(answers(404), "the route to go"));
  });

  await t.test("stop", async (t) => {
    t.equal((await daemon.run("stop")).code, 0);
    t.has(await daemon.exited(), { code: 0 });
    t.same(
      [status.master, ...status.workers].filter(({ pid }) => isAlive(pid)),
      [],
    );
  });
});
