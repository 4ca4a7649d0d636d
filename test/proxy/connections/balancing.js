import t from "tap";
import {
  casesFrom,
  CLEARTEXT_DOWNSTREAMS,
  eventually,
  KB,
  MB,
  needing,
  noise,
  runCases,
  startApp,
} from "../../../testkit/index.js";

async function startApps(stage, names) {
  const apps = [];
  for (const name of names) apps.push(await stage.app({ name }));
  return apps;
}

/** The body of each of `count` responses, or its status if that is not 200. */
async function answers(stage, count, request) {
  const found = [];
  while (found.length < count) {
    const { status, body } = await stage.fetch(request);
    found.push(status === 200 ? body : status);
  }
  return found;
}

async function attemptsOf(stage, target) {
  const { status } = await stage.fetch({ target });
  return [status, (await stage.logged({ target })).attempts];
}

/** A raw backend that reads each request and then does `action` to its connection. */
function failingBackend(stage, action) {
  return stage.backend({ onConnection: (peer) => peer.readMessage().then(() => action(peer)) });
}

const UPLOADS = { "100 KB, sized": [100 * KB, false], "100 KB, unsized": [100 * KB, true], "2 MB": [2 * MB, false] };

const roundRobin = {
  async "endpoints take turns"(t, stage) {
    await startApps(stage, ["a", "b", "c"]);
    const found = await answers(stage, 9);
    const turn = found.slice(0, 3);
    t.same(turn.toSorted(), ["a", "b", "c"]);
    t.same(found, [...turn, ...turn, ...turn]);
  },

  async "turns follow endpoints that come and go"(t, stage) {
    const [a] = await startApps(stage, ["a", "b"]);
    await answers(stage, 3);
    await stage.app({ name: "c" });
    await stage.daemon.removeRoute(stage.host, a);
    t.same((await answers(stage, 4)).sort(), ["b", "b", "c", "c"]);
  },

  ...casesFrom(
    "past an endpoint that refuses, another gets the whole body once:",
    UPLOADS,
    async (t, stage, [size, streaming]) => {
      await stage.route(stage.closedPort());
      const app = await stage.app();
      const bodies = [noise(size, 1), noise(size, 2)];
      for (const body of bodies) {
        const call = await stage.send({ method: "POST", ...(streaming ? { streaming } : { length: size }) });
        call.write(body);
        call.end();
        t.equal((await call.response()).status, 200);
      }
      t.same(
        app.requests.map(({ body }) => bodies.indexOf(body)),
        [0, 1],
      );
      t.ok(await stage.logged({ attempts: 2 }), "one of them met the refusal");
    },
  ),

  async "two dead endpoints ahead of three live ones fail no request, and skew no turn"(t, stage) {
    await stage.route(stage.closedPort(), stage.closedPort());
    await startApps(stage, ["a", "b", "c"]);
    const burst = await Promise.all(Array.from({ length: 20 }, () => stage.fetch({ method: "POST", body: "x" })));
    t.same([...new Set(burst.map(({ status }) => status))], [200]);
    t.same((await answers(stage, 9)).sort().join(""), "aaabbbccc");
  },

  ...needing("websockets", {
    async "a WebSocket gets past a dead endpoint too"(t, stage) {
      await stage.route(stage.closedPort());
      await stage.app();
      for (let turn = 0; turn < 2; turn++) {
        await t.resolves((await stage.connect()).openWebSocket({ host: stage.host }).tunnel());
      }
    },
  }),

  async "an endpoint that refused is rested, on every route"(t, stage) {
    const dead = stage.closedPort();
    await stage.daemon.addRoute(`other.${stage.host}`, dead);
    await stage.route(dead);
    await stage.app();
    t.equal((await stage.fetch({ host: `other.${stage.host}` })).status, 502);
    for (const target of ["/1", "/2", "/3"]) t.same(await attemptsOf(stage, target), [200, 1]);
  },

  async "when every endpoint rests, they are tried all the same"(t, stage) {
    const dead = stage.closedPort();
    await stage.route(dead);
    t.same(await answers(stage, 2), [502, 502]);
    await dead.release();
    await startApp(t, { port: dead.port, name: "back" });
    t.same(await answers(stage, 1), ["back"]);
  },

  ...casesFrom("dead endpoints are tried once each, up to three:", [1, 2, 3, 5], async (t, stage, count) => {
    await stage.route(...Array.from({ length: count }, () => stage.closedPort()));
    t.same(await attemptsOf(stage, "/"), [502, Math.min(count, 3)]);
  }),

  async "a route may choose its own way of balancing"(t, stage) {
    const hold = await startHoldingApps(stage);
    const [{ address }] = (await stage.daemon.control.call("routes", {}))[stage.host];
    const [host, port] = address.split(":");
    const options = { loadbalancing: "least-connection" };
    await stage.daemon.control.call("register", { announcement: { host, port, uris: [stage.host], options } });
    const { name } = await hold();
    t.same(await answers(stage, 6), Array(6).fill(name === "a" ? "b" : "a"));
  },

  async "an error status is relayed, and neither retries nor rests"(t, stage) {
    await failingBackend(stage, (peer) => peer.respond(503, { Connection: "close" }));
    await stage.app();
    t.same((await answers(stage, 4)).sort(), [503, 503, "app", "app"]);
  },

  async "an endpoint that closes without a word passes on a GET, not a POST, and stays in service"(t, stage) {
    await failingBackend(stage, (peer) => peer.close());
    const app = await stage.app();
    t.same(await answers(stage, 4), ["app", "app", "app", "app"]);
    t.same((await answers(stage, 4, { method: "POST", body: "pay" })).sort(), [502, 502, "app", "app"]);
    t.equal(app.requests.filter(({ method }) => method === "POST").length, 2);
  },

  async "an endpoint that resets a new connection fails that request, and rests"(t, stage) {
    await failingBackend(stage, (peer) => peer.reset());
    await stage.app();
    t.same((await answers(stage, 6, { method: "POST" })).sort(), [502, "app", "app", "app", "app", "app"]);
  },

  async "a request that may be repeated gets past an endpoint that resets"(t, stage) {
    await failingBackend(stage, (peer) => peer.reset());
    await stage.app();
    t.same(await answers(stage, 4), ["app", "app", "app", "app"]);
    t.ok(await stage.logged({ attempts: 2 }), "one of them met the reset");
  },

  async "an endpoint that sends a 200 KB head stays in service"(t, stage) {
    await failingBackend(stage, (peer) => peer.respond(200, { Big: "b".repeat(200 * KB) }));
    await stage.app();
    t.same((await answers(stage, 4)).sort(), [502, 502, "app", "app"]);
  },
};

/** Two apps that hold `/hold` requests. `held` lists those as `{ name, response }`. */
async function startHoldingApps(stage) {
  const held = [];
  for (const name of ["a", "b"]) {
    const handler = ({ url }, response) => (url === "/hold" ? held.push({ name, response }) : response.end(name));
    await stage.app({ handler });
  }
  const hold = async () => {
    const index = held.length;
    const call = await stage.send({ target: "/hold" });
    return { call, ...(await eventually(() => held[index], "a request to hold")) };
  };
  return hold;
}

async function assertBothServe(t, stage) {
  const seen = new Set();
  await eventually(async () => seen.add((await stage.fetch()).body).size === 2, "both endpoints to be picked");
  t.same([...seen].sort(), ["a", "b"]);
}

const leastConnection = {
  async "the endpoint with the fewest waiting requests is picked"(t, stage) {
    const hold = await startHoldingApps(stage);
    const first = await hold();
    const other = first.name === "a" ? "b" : "a";
    t.same(await answers(stage, 6), Array(6).fill(other));
    t.equal((await hold()).name, other);
    first.response.end();
    await first.call.response();
    t.same(await answers(stage, 6), Array(6).fill(first.name));
  },

  async "a request that its client left no longer counts"(t, stage) {
    const hold = await startHoldingApps(stage);
    (await hold()).call.cancel();
    await assertBothServe(t, stage);
  },

  async "a dead endpoint does not attract requests by being idle"(t, stage) {
    await stage.route(stage.closedPort());
    await stage.app();
    t.same(await answers(stage, 8), Array(8).fill("app"));
  },
};

const shortRest = {
  async "with one attempt a refusal is final, and a rested endpoint returns"(t, stage) {
    const dead = stage.closedPort();
    await stage.route(dead);
    await stage.app();
    t.same((await answers(stage, 2)).sort(), [502, "app"]);
    await dead.release();
    await startApp(t, { port: dead.port, name: "back" });
    t.ok(await eventually(async () => (await stage.fetch()).body === "back", "the endpoint to return"));
  },
};

t.test("round-robin", async (t) =>
  runCases(t, { downstreams: CLEARTEXT_DOWNSTREAMS, settings: { rest: "10m" }, everyDownstream: roundRobin }),
);
t.test("least-connection", async (t) =>
  runCases(t, {
    downstreams: CLEARTEXT_DOWNSTREAMS,
    settings: { balancing: "least-connection" },
    everyDownstream: leastConnection,
  }),
);
t.test("attempts and rest", async (t) =>
  runCases(t, {
    downstreams: CLEARTEXT_DOWNSTREAMS,
    settings: { attempts: 1, rest: "500ms" },
    everyDownstream: shortRest,
  }),
);
