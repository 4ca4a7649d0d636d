// Limits on how many, and how often.
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { eventually } from "../index.js";
import { listOf, many } from "../many.js";
import { assertSays, assertServed, atMost, DOWNSTREAMS, KIB, refusalOf } from "./edge.js";

const AT_ONCE = 4;
const RATE = 5;
const BURST = 12;
const ROOM = 128 * KIB * KIB;
const WAITING_BODY = 128 * KIB;

/** Fills the limit with requests that the app holds, each on its own connection, and then sends the rest. */
async function holdAndSend(step, count) {
  const first = await many(AT_ONCE, () => step.send({ target: "/hold" }));
  await step.untilHeld(AT_ONCE);
  const refusals = await many(count - AT_ONCE, async () => refusalOf(await step.ask()), 10);
  step.release();
  for (const call of first) assertServed(await call.head());
  return sole(refusals);
}

function sole(refusals) {
  const kinds = [...new Set(refusals)];
  assert.ok(kinds.length <= 1, `the answers differ: ${kinds.join("; ")}`);
  return kinds[0] ?? "200";
}

/** Sends as fast as answers come, until `count` have been sent beyond what the rate has added meanwhile. */
async function rush(step, count, burst) {
  const session = await step.connect();
  const began = performance.now();
  const added = () => Math.floor((RATE * (performance.now() - began)) / 1000);
  const refusals = [];
  let served = 0;
  while (served + refusals.length < count + (count > burst ? added() : 0)) {
    const response = await session.send(step).response();
    if (response.status === 200) served++;
    else refusals.push(refusalOf(response));
  }
  assert.ok(served >= burst && served <= burst + added() + 1, `${served} were served`);
  for (let paced = 0; count === burst && paced < RATE; paced++) {
    await delay(1050 / RATE);
    assertServed(await session.send(step).response());
  }
  return sole(refusals);
}

/** Each states a body and sends none, and so counts as much as a request can. Returns the answers to those turned away. */
async function fillRoom(step, room, share) {
  const heads = step.vacant.map((Host) => step.head("PUT / HTTP/1.1", { Host, "Content-Length": WAITING_BODY }));
  const places = Math.floor(room / (8 * KIB + heads[0].length - "\r\n".length + WAITING_BODY));
  const count = share(places);
  const clients = await many(count, (index) => step.raw(heads[index % heads.length]), 20);
  const answered = () => clients.filter(({ bytesReceived }) => bytesReceived > 0);
  await eventually(async () => (await step.daemon.status()).workers[0].connections >= places, "all to be accepted");
  await eventually(() => answered().length >= count - places, "the refusals");
  await step.daemon.status();
  assert.equal(answered().length, count - places);
  return sole(await Promise.all(answered().map(async (client) => `${(await client.readHead()).status}`)));
}

const atOnce = (key, status) =>
  atMost(AT_ONCE, {
    name: key.replace("_", "'s "),
    covers: [`limits.${key}`],
    settings: { limits: { [key]: AT_ONCE } },
    downstreams: key === "client_connections" ? DOWNSTREAMS : undefined,
    says: `${status} limits.${key}`,
    // More would measure TLS handshakes.
    farthest: 25 * AT_ONCE,
    attempt: holdAndSend,
  });

const rates = (scope, status) =>
  Object.entries({ rate: RATE, burst: BURST }).map(([kind, burst]) =>
    atMost(burst, {
      name: `${scope}'s ${kind}`,
      covers: [`limits.${scope}_${kind}`],
      settings: { limits: { [`${scope}_rate`]: RATE, [`${scope}_${kind}`]: burst } },
      says: `${status} limits.${scope}_rate`,
      isQuick: false,
      attempt: (step, count) => rush(step, count, burst),
    }),
  );

const waiting = (name, routes, room) => ({
  name,
  settings: { timeouts: { next_endpoint: "1m" } },
  says: "503",
  warning: { msg: "too many requests wait for an endpoint" },
  async prepare(step) {
    step.vacant = listOf(routes, (index) => `r${index}.${step.host}`);
    for (const host of step.vacant) {
      await step.daemon.addRoute(host, step.server);
      await step.daemon.removeRoute(host);
    }
  },
  under: (step) => fillRoom(step, room, (places) => places),
  past: (step) => fillRoom(step, room, (places) => places + 1),
  far: (step) => fillRoom(step, room, (places) => places * 4),
});

/** @type {import("./edge.js").Edge[]} */
export const COUNTS = [
  atOnce("endpoint_requests", 503),
  atOnce("route_connections", 503),
  atOnce("client_connections", 429),
  ...rates("client", 429),
  ...rates("route", 503),
  atMost(15, {
    name: "hops",
    says: "508 loop_detected",
    far: async (step) => many(100, async () => assertSays(await hops(step, 99), "508"), 10),
    attempt: hops,
  }),
  atMost(16, {
    name: "addresses of X-Forwarded-For that are read",
    settings: { trusted_proxies: ["127.0.0.0/8"], access: { allow: ["192.0.2.1"] } },
    says: "403",
    async attempt(step, count) {
      const fields = { "X-Forwarded-For": `192.0.2.1${", 127.0.0.1".repeat(count - 1)}` };
      return `${(await step.ask({ fields })).status}`;
    },
  }),
  waiting("requests that wait for one route", 1, ROOM / 2),
  waiting("requests that wait for three routes", 3, ROOM),
];

async function hops(step, count) {
  const { status, fields } = await step.ask({ fields: { "Router2g-Hops": count } });
  return `${status} ${fields.get("x-cf-routererror")}`;
}
