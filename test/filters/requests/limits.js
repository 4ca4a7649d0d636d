import t from "tap";
import { eachTransport, needing, runCases, startApp, PROTOCOL_DOWNSTREAMS } from "../../../testkit/index.js";
import { startRouter } from "../../../testkit/in-process-router.js";
import {
  ask,
  connect,
  host,
  newAddress,
  openWebSocket,
  untilLimited,
  untilServed,
  visit,
} from "../../../testkit/limit-clients.js";
import { GOOD_HEADERS } from "../../../testkit/proxy-headers.js";

const BALANCER = "127.0.0.2";
const PROXY_PEER = "127.0.0.3";
const PROBE = { "User-Agent": "HTTP-Monitor/1.1" };

const summary = ({ status, fields }) => [status, fields.get("router2g-limit"), fields.get("retry-after")];
const refused = (status, limit) => [status, `limits.${limit}`, "1"];

t.test("connections", async (t) =>
  runCases(t, {
    settings: { limits: { client_connections: 2, route_connections: 1 } },
    downstreams: PROTOCOL_DOWNSTREAMS,
    everyDownstream: {
      async "a client's third connection gets 429, until one of the others ends"(t, stage) {
        const localAddress = newAddress();
        await stage.app();
        const held = [await stage.connect({ localAddress }), await stage.connect({ localAddress })];
        for (const session of held) t.equal((await session.send({ host: stage.host }).response()).status, 200);
        t.strictSame(summary(await stage.fetch({ localAddress })), refused(429, "client_connections"));
        await stage.logged({ status: 429, cause: "client_connections" });
        t.equal((await stage.fetch({ localAddress, fields: PROBE })).status, 200, "a probe is answered");
        t.equal((await stage.fetch({ localAddress: newAddress() })).status, 200, "and so is another client");
        held[0].close();
        await untilServed(() => stage.fetch({ localAddress }));
      },

      async "a request in flight fills its route, and no other"(t, stage) {
        const backend = await stage.backend();
        const call = (await stage.connect({ localAddress: newAddress() })).send({ host: stage.host });
        const peer = await backend.accept();
        await peer.readHead();
        t.strictSame(summary(await stage.fetch({ localAddress: newAddress() })), refused(503, "route_connections"));
        await stage.app({ uri: `${stage.host}/other` });
        t.equal((await stage.fetch({ localAddress: newAddress(), target: "/other" })).status, 200);
        peer.respond();
        await call.response();
        const next = stage.fetch({ localAddress: newAddress() });
        await peer.readHead();
        peer.respond();
        t.equal((await next).status, 200);
      },

      ...needing("websockets", {
        async "a WebSocket counts for its route and its client until it closes"(t, stage) {
          const localAddress = newAddress();
          await stage.app();
          const session = await stage.connect({ localAddress });
          await session.openWebSocket({ host: stage.host }).tunnel();
          const second = await stage.connect({ localAddress });
          t.equal((await second.send({ host: stage.host }).response()).status, 503);
          t.equal((await stage.fetch({ localAddress })).status, 429);
          session.close();
          await untilServed(() => stage.fetch({ localAddress }));
          await stage.logged({ phase: "tunnel" });
        },
      }),
    },
  }),
);

t.test("rates", async (t) =>
  runCases(t, {
    settings: { limits: { client_rate: 1, client_burst: 3, route_rate: 2, route_burst: 5 } },
    downstreams: PROTOCOL_DOWNSTREAMS,
    everyDownstream: {
      async "a client has its burst, on known routes or not, and probes are free"(t, stage) {
        const session = await stage.connect({ localAddress: newAddress() });
        const send = (fields) => session.send({ host: stage.host, fields }).response();
        const { served, response } = await untilLimited(send);
        t.ok(served >= 3);
        t.strictSame(summary(response), refused(429, "client_rate"));
        t.equal((await send(PROBE)).status, 200);
      },

      async "a route has its burst, whoever asks"(t, stage) {
        const app = await stage.app();
        const { served, response } = await untilLimited(() => stage.fetch({ localAddress: newAddress() }));
        t.strictSame([served >= 5, app.requests.length], [true, served]);
        t.strictSame(summary(response), refused(503, "route_rate"));
      },
    },
  }),
);

eachTransport(t, async (t, transport) => {
  await t.test("behind a balancer the client is limited, and the balancer is not", async (t) => {
    const limits = { client_connections: 1 };
    const settings = { limits, trusted_proxies: [BALANCER], proxy_protocol: [PROXY_PEER] };
    const daemon = await startRouter(t, { transport, settings });
    await daemon.addRoute(host, await startApp(t));
    const from = (address) => ({ "X-Forwarded-For": address });
    const socket = await openWebSocket(t, daemon, BALANCER, from("2001:db8::1"));
    const kept = await connect(t, daemon, BALANCER);
    t.equal((await ask(kept, from("198.51.100.1, 2001:db8::2"))).status, 429, "the same /64");
    t.equal((await ask(kept, from("2001:db8:0:1::1"))).status, 200, "the balancer's connection goes on");
    await openWebSocket(t, daemon, BALANCER);
    t.equal((await ask(kept)).status, 200);
    t.equal((await visit(daemon, newAddress(), from("2001:db8::1"))).status, 200, "a stranger's word is nothing");

    const through = async (header) => {
      const wire = await connect(t, daemon, PROXY_PEER);
      wire.write(GOOD_HEADERS[header][0]);
      return (await ask(wire)).status;
    };
    const statuses = [];
    for (const one of ["1, IPv4", "2, IPv4", "2, IPv6", "2, LOCAL", "2, LOCAL"]) statuses.push(await through(one));
    t.strictSame(statuses, [200, 429, 429, 200, 200]);
    socket.reset();
    await untilServed(() => ask(kept, from("2001:db8::2")));
  });

  await t.test("a denied client that is over its rate learns nothing of the route", async (t) => {
    const [denied, allowed] = [newAddress(), newAddress()];
    const routes = [{ uri: host, targets: (await startApp(t)).address, response_headers: { add: { "X-Route": "1" } } }];
    const settings = { limits: { client_rate: 1 }, access: { deny: [denied] }, routes };
    const daemon = await startRouter(t, { transport, settings });
    const refusalOf = async (address) => {
      const { status, fields } = (await untilLimited(() => visit(daemon, address))).response;
      return [status, fields.get("x-route") === "1"];
    };
    t.strictSame(await refusalOf(denied), [429, false]);
    t.strictSame(await refusalOf(allowed), [429, true]);
  });
});
