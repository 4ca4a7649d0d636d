import t from "tap";
import { casesFrom, needing, PROTOCOL_DOWNSTREAMS, runCases, startApp } from "../../../testkit/index.js";

const BAD_GATEWAY = "502 Bad Gateway: Registered endpoint failed to handle the request.\n";

function assertError(t, { status, fields, body }, expected) {
  t.same({ status, body }, { status: expected.status, body: expected.body });
  t.match(fields.get("x-cf-routererror"), expected.error);
  t.equal(fields.get("cache-control"), expected.cache);
  t.equal(fields.get("content-type"), "text/plain; charset=utf-8");
  t.equal(fields.get("x-content-type-options"), "nosniff");
}

function unknownRoute(host) {
  const body = `404 Not Found: Requested route ('${host}') does not exist.\n`;
  return { status: 404, error: /^unknown_route$/, cache: "no-cache, no-store", body };
}

const ENDPOINT_FAILURE = { status: 502, error: /^endpoint_failure \(.+\)$/, body: BAD_GATEWAY };

const BACKEND_FAULTS = {
  closes: (peer) => peer.close(),
  resets: (peer) => peer.reset(),
  "sends half a head": (peer) => peer.end("HTTP/1.1 200 OK\r\nSet-Cookie: half"),
  "sends nonsense": (peer) => peer.write("\x00\x01\r\n\r\n"),
};

const WITHOUT_HOST = {
  "an empty Host": "GET / HTTP/1.1\r\nHost:\r\n\r\n",
  "no Host": "GET / HTTP/1.1\r\n\r\n",
  "no Host in HTTP/1.0": "GET / HTTP/1.0\r\n\r\n",
};

const everyDownstream = {
  async "no route"(t, stage) {
    const host = `${stage.host.toUpperCase()}:8080`;
    assertError(t, await stage.fetch({ host, target: "/path?query" }), unknownRoute(host));
  },

  ...needing("websockets", {
    async "no route for a WebSocket"(t, stage) {
      const call = (await stage.connect()).openWebSocket({ host: stage.host });
      assertError(t, await call.response(), unknownRoute(stage.host));
    },
  }),

  async "an error for HEAD has no body, and the connection goes on"(t, stage) {
    const session = await stage.connect();
    const head = await session.send({ method: "HEAD", host: stage.host }).response();
    assertError(t, head, { ...unknownRoute(stage.host), body: "" });
    assertError(t, await session.send({ host: stage.host }).response(), unknownRoute(stage.host));
  },

  async "no route for a request that waits to send its body"(t, stage) {
    const call = await stage.send({ method: "PUT", length: 10, fields: { Expect: "100-continue" } });
    t.equal((await call.nextHead()).status, 404);
  },

  async "no route for a large upload: the answer is not lost to a reset"(t, stage) {
    assertError(t, await stage.fetch({ method: "PUT", body: Buffer.alloc(4_000_000) }), unknownRoute(stage.host));
  },

  async "a backend that refuses connections"(t, stage) {
    const dead = stage.closedPort();
    await stage.route(dead);
    const response = await stage.fetch();
    assertError(t, response, ENDPOINT_FAILURE);
    t.notMatch(JSON.stringify(response.fields.pairs), dead.address, "its address is not given away");
  },

  ...casesFrom("a backend that", BACKEND_FAULTS, async (t, stage, fault) => {
    const { call, peer } = await stage.begin({ method: "POST" });
    fault(peer);
    const response = await call.response();
    assertError(t, response, ENDPOINT_FAILURE);
    t.equal(response.fields.get("set-cookie"), undefined);
  }),

  async "a route bound to a route service is never served without it"(t, stage) {
    const app = await startApp(t);
    const announcement = {
      host: app.host,
      port: app.port,
      uris: [stage.host],
      route_service_url: "https://service.test",
    };
    await stage.daemon.control.call("register", { announcement });
    assertError(t, await stage.fetch(), {
      status: 502,
      error: /^route_service_unsupported$/,
      body: "502 Bad Gateway: Support for route services is disabled.\n",
    });
    t.same(app.requests, []);
  },

  async "a backend's own error is not dressed up as the router's"(t, stage) {
    const { call, peer } = await stage.begin();
    peer.respond(502, {}, "mine");
    const { status, body, fields } = await call.response();
    t.same([status, body, fields.get("x-cf-routererror")], [502, "mine", undefined]);
  },
};

const http1 = casesFrom("empty_host:", WITHOUT_HOST, async (t, stage, text) => {
  assertError(t, await (await stage.raw(text)).readMessage(), {
    status: 400,
    error: /^empty_host$/,
    cache: "public,max-age=2",
    body: "400 Bad Request: Request had empty Host header\n",
  });
});

runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, everyDownstream, http1 });
