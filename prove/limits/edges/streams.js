// Limits on an HTTP/2 or SPDY connection.
import assert from "node:assert/strict";
import { constants } from "node:http2";
import { setTimeout as delay } from "node:timers/promises";
import { fieldBlock, FLAG, FRAME, frame } from "../../../testkit/http2-frames.js";
import { control, data, RESET, TYPE } from "../../../testkit/spdy-frames.js";
import { listOf, many } from "../many.js";
import { assertSays, assertServed, FAR, HTTP2_FRONT, KIB, MOMENT_MS, MULTIPLEXED, SPDY_FRONT } from "./edge.js";

const STREAMS = 128;
const ALLOWANCE = 1000 + STREAMS;
/** The frames with which a client here begins, and its answers to the router's. */
const GREETINGS = 5;
/** What the allowance may regain while the frames are read. */
const REFILL = 60;
const SPDY_CONNECTIONS = 5;
const WINDOW = 256 * KIB;
const CANCELS = 1000;

const isSpdy = ({ front }) => front === SPDY_FRONT;
const passed = (limit) => ({ msg: "closed a connection that passed a limit", limit });

async function openStreams(scene, count) {
  const session = await scene.connect();
  return { session, calls: listOf(count, () => session.send({ host: scene.host, target: "/hold" })) };
}

async function sendIdleFrames(scene, count) {
  const session = await scene.connect();
  const idle = isSpdy(scene) ? control(TYPE.windowUpdate, 0, 0, 1) : frame(FRAME.windowUpdate, 0, 0, "\0\0\0\x01");
  session.write(Buffer.alloc(idle.length * count, idle));
  return session;
}

async function sendContinuations(scene, count) {
  const session = await scene.connect();
  const call = session.newCall({ ends: true });
  const rest = listOf(count, (index) => frame(FRAME.continuation, index === count - 1 ? FLAG.endHeaders : 0, call.id));
  session.write(frame(FRAME.headers, FLAG.endStream, call.id, fieldBlock(session.pairsFor(scene))), ...rest);
  return call;
}

/** A connection is SPDY's once it has sent a frame. Returns whether each was let in. */
function openSpdy(scene, count) {
  const open = async () => {
    const session = await scene.connect();
    await session.until(() => session.settings ?? session.goAways[0], "SETTINGS or GOAWAY");
    return session.goAways.length === 0;
  };
  return many(count, open, 10);
}

/** The route has no endpoint and the request waits for one, so nothing opens its window again. */
async function sendAhead(scene, size) {
  const session = await scene.connect();
  const call = session.send({ host: scene.host, method: "PUT", streaming: true });
  const piece = (index) => data(call.id, 0, Buffer.alloc(Math.min(size - index * WINDOW, WINDOW)));
  session.write(...listOf(Math.ceil(size / WINDOW), piece));
  return call;
}

/** As `sendAhead`, by a client that heeds the window. */
async function offerAhead(scene, size) {
  const call = await scene.send({ method: "PUT", length: size });
  const written = call.write(Buffer.alloc(size)).then(() => "taken");
  await call.session.ping();
  const said = await Promise.race([written, delay(MOMENT_MS, "held back until the app reads")]);
  await scene.route(scene.server);
  assertServed(await call.head());
  return said;
}

/** The host has no route, so that no app is troubled. */
async function cancelStreams(scene, count) {
  const session = await scene.connect();
  for (let sent = 0; sent < count && session.goAways.length === 0; sent++) {
    session.send({ host: "none.test", method: "PUT", streaming: true }).cancel();
    if (sent % STREAMS === 0) await delay(1);
  }
  return session;
}

/** Leaves that many bytes of replies unread, and sees whether the router takes two more requests. */
async function leaveUnread(scene, size) {
  const { session, calls } = await openStreams(scene, STREAMS - 2);
  await scene.untilHeld(calls.length);
  session.wire.pause();
  const pad = "p".repeat(size / STREAMS);
  for (const response of scene.held.splice(0)) response.writeHead(200, { pad }).end();
  for (let more = 0; more < 2; more++) {
    await delay(MOMENT_MS);
    session.send({ host: scene.host, target: "/hold" });
  }
  await delay(MOMENT_MS);
  const said = scene.held.length === 2 ? "read on" : "not read until the client reads";
  session.wire.resume();
  await scene.untilHeld(2);
  return said;
}

/** @type {import("./edge.js").Edge} */
const CANCELLING = {
  name: "cancelled streams, on Node 20",
  settings: { limits: { control_frames: 1_000_000 } },
  fronts: [HTTP2_FRONT],
  says: "GOAWAY",
  under: async (scene) => assertServed(await (await cancelStreams(scene, CANCELS)).send(scene).head()),
  past: async (scene) => `GOAWAY with code ${(await (await cancelStreams(scene, CANCELS + 100)).goAway()).code}`,
  far: async (scene) => (await cancelStreams(scene, CANCELS * FAR)).goAway(),
};

/** @type {import("./edge.js").Edge[]} */
export const STREAM_LIMITS = [
  {
    name: "streams at once",
    covers: ["limits.streams"],
    fronts: MULTIPLEXED,
    says: "REFUSED_STREAM",
    warning: { msg: "refused a stream at a limit", limit: "limits.streams" },
    async under(scene) {
      const { calls } = await openStreams(scene, STREAMS);
      await scene.untilHeld(STREAMS);
      scene.release();
      for (const call of calls) assertServed(await call.head());
    },
    async past(scene) {
      const code = await (await openStreams(scene, STREAMS + 1)).calls.at(-1).wasReset();
      return code === (isSpdy(scene) ? RESET.refused : constants.NGHTTP2_REFUSED_STREAM) ? "REFUSED_STREAM" : `${code}`;
    },
    async far(scene) {
      await (await openStreams(scene, STREAMS * FAR)).session.goAway();
      assert.ok(scene.held.length <= STREAMS, `${scene.held.length} reached the app`);
    },
  },
  {
    name: "frames that do no work",
    covers: ["limits.control_frames"],
    fronts: MULTIPLEXED,
    says: "GOAWAY",
    warning: passed("limits.control_frames"),
    under: async (scene) => (await sendIdleFrames(scene, ALLOWANCE - GREETINGS)).ping(),
    past: async (scene) => `GOAWAY ${(await (await sendIdleFrames(scene, ALLOWANCE + REFILL)).goAway()).text ?? ""}`,
    far: async (scene) => (await sendIdleFrames(scene, ALLOWANCE * FAR)).goAway(),
  },
  {
    name: "CONTINUATION frames",
    fronts: [HTTP2_FRONT],
    says: "GOAWAY limits.control_frames",
    under: async (scene) => assertServed(await (await sendContinuations(scene, 8)).head()),
    past: async (scene) => `GOAWAY ${(await (await sendContinuations(scene, 9)).session.goAway()).text}`,
    far: async (scene) => (await sendContinuations(scene, 8 * FAR)).session.goAway(),
  },
  {
    name: "SPDY connections",
    covers: ["limits.spdy_connections"],
    settings: { limits: { spdy_connections: SPDY_CONNECTIONS }, timeouts: { request_head: "5m" } },
    fronts: [SPDY_FRONT],
    says: "GOAWAY to 1",
    warning: passed("limits.spdy_connections"),
    under: async (scene) => assert.ok((await openSpdy(scene, SPDY_CONNECTIONS)).every(Boolean), "one was refused"),
    past: async (scene) => `GOAWAY to ${(await openSpdy(scene, SPDY_CONNECTIONS + 1)).filter((isIn) => !isIn).length}`,
    async far(scene) {
      // More would measure TLS handshakes.
      assert.equal((await openSpdy(scene, SPDY_CONNECTIONS * 20)).filter(Boolean).length, SPDY_CONNECTIONS);
    },
  },
  {
    name: "a stream's window",
    settings: { timeouts: { next_endpoint: "1m" } },
    fronts: [SPDY_FRONT],
    says: "FLOW_CONTROL_ERROR",
    prepare: (scene) => scene.daemon.removeRoute(scene.host),
    async under(scene) {
      const call = await sendAhead(scene, WINDOW);
      await call.session.ping();
      await scene.route(scene.server);
      await call.end();
      assertServed(await call.head());
    },
    async past(scene) {
      // What a waiting request has taken in is given back to the window.
      await (await sendAhead(scene, 2 * WINDOW)).wasReset();
      return `reset, ${(await scene.logged()).detail}`;
    },
    far: async (scene) => assert.equal(await (await sendAhead(scene, WINDOW * FAR)).wasReset(), RESET.flowControl),
  },
  {
    name: "a stream's window",
    settings: { timeouts: { next_endpoint: "1m" } },
    fronts: [HTTP2_FRONT],
    says: "held back",
    prepare: (scene) => scene.daemon.removeRoute(scene.host),
    under: async (scene) => assertSays(await offerAhead(scene, WINDOW), "taken"),
    past: (scene) => offerAhead(scene, 2 * WINDOW),
    far: async (scene) => assertSays(await offerAhead(scene, WINDOW * FAR), "held back"),
  },
  {
    name: "unread replies",
    settings: { limits: { response_head: "1MiB" } },
    fronts: [SPDY_FRONT],
    says: "not read",
    under: async (scene) => assertSays(await leaveUnread(scene, 224 * KIB), "read on"),
    // The kernel takes some megabytes first.
    past: (scene) => leaveUnread(scene, 16 * KIB * KIB),
    far: async (scene) => assertSays(await leaveUnread(scene, 256 * KIB * FAR), "not read"),
  },
  ...(process.versions.node.startsWith("20.") ? [CANCELLING] : []),
];
