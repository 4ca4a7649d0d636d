// Limits on an HTTP/2 or SPDY connection.
import assert from "node:assert/strict";
import { constants } from "node:http2";
import { setTimeout as delay } from "node:timers/promises";
import { fieldBlock, FLAG, FRAME, frame } from "../http2-frames.js";
import { control, data, RESET, TYPE } from "../spdy-frames.js";
import { listOf, many } from "../many.js";
import {
  assertSays,
  assertServed,
  FAR,
  HTTP2_DOWNSTREAM,
  KIB,
  MOMENT_MS,
  MULTIPLEXED,
  SPDY_DOWNSTREAM,
} from "./edge.js";

const STREAMS = 128;
const ALLOWANCE = 1000 + STREAMS;
/** The frames with which a client here begins, and its answers to the router's. */
const GREETINGS = 5;
/** What the allowance may regain while the frames are read. */
const REFILL = 60;
const SPDY_CONNECTIONS = 5;
const WINDOW = 256 * KIB;
const WIDEST_WINDOW = 8 * KIB * KIB;

const isSpdy = ({ downstream }) => downstream === SPDY_DOWNSTREAM;
const passed = (limit) => ({ msg: "closed a connection that passed a limit", limit });

async function openStreams(step, count) {
  const session = await step.connect();
  return { session, calls: listOf(count, () => session.send({ host: step.host, target: "/hold" })) };
}

async function sendIdleFrames(step, count) {
  const session = await step.connect();
  const idle = isSpdy(step) ? control(TYPE.windowUpdate, 0, 0, 1) : frame(FRAME.windowUpdate, 0, 0, "\0\0\0\x01");
  session.write(Buffer.alloc(idle.length * count, idle));
  return session;
}

async function sendContinuations(step, count) {
  const session = await step.connect();
  // The client's acknowledgement of SETTINGS would break into the head.
  await session.ping();
  const call = session.newCall({ ends: true });
  const rest = listOf(count, (index) => frame(FRAME.continuation, index === count - 1 ? FLAG.endHeaders : 0, call.id));
  session.write(frame(FRAME.headers, FLAG.endStream, call.id, fieldBlock(session.pairsFor(step))), Buffer.concat(rest));
  return call;
}

/** A connection is SPDY's once it has sent a frame. Returns whether each was let in. */
function openSpdy(step, count) {
  const open = async () => {
    const session = await step.connect();
    await session.until(() => session.settings ?? session.goAways[0], "SETTINGS or GOAWAY");
    return session.goAways.length === 0;
  };
  return many(count, open, 10);
}

/** The route has no endpoint and the request waits for one, so nothing opens its window again. */
async function sendAhead(step, size) {
  const session = await step.connect();
  const call = session.send({ host: step.host, method: "PUT", streaming: true });
  const piece = (index) => data(call.id, 0, Buffer.alloc(Math.min(size - index * WINDOW, WINDOW)));
  session.write(...listOf(Math.ceil(size / WINDOW), piece));
  return call;
}

/** As `sendAhead`, by a client that heeds the window. */
async function offerAhead(step, size) {
  const call = await step.send({ method: "PUT", length: size });
  const written = call.write(Buffer.alloc(size)).then(() => "taken");
  await call.session.ping();
  const said = await Promise.race([written, delay(MOMENT_MS, "held back until the app reads")]);
  await step.route(step.server);
  assertServed(await call.head());
  return said;
}

/** Leaves that many bytes of replies unread, and sees whether the router takes two more requests. */
async function leaveUnread(step, size) {
  const { session, calls } = await openStreams(step, STREAMS - 2);
  await step.untilHeld(calls.length);
  session.wire.pause();
  const pad = "p".repeat(size / STREAMS);
  for (const response of step.held.splice(0)) response.writeHead(200, { pad }).end();
  for (let more = 0; more < 2; more++) {
    await delay(MOMENT_MS);
    session.send({ host: step.host, target: "/hold" });
  }
  await delay(MOMENT_MS);
  const said = step.held.length === 2 ? "read on" : "not read until the client reads";
  // Decoding megabytes of heads would take this client seconds.
  session.wire.socket.removeAllListeners("data");
  session.wire.resume();
  await step.untilHeld(2);
  return said;
}

/** @type {import("./edge.js").Edge[]} */
export const STREAM_LIMITS = [
  {
    name: "streams at once",
    covers: ["limits.streams"],
    downstreams: MULTIPLEXED,
    says: "REFUSED_STREAM",
    warning: { msg: "refused a stream at a limit", limit: "limits.streams" },
    async under(step) {
      const { calls } = await openStreams(step, STREAMS);
      await step.untilHeld(STREAMS);
      step.release();
      for (const call of calls) assertServed(await call.head());
    },
    async past(step) {
      const code = await (await openStreams(step, STREAMS + 1)).calls.at(-1).wasReset();
      return code === (isSpdy(step) ? RESET.refused : constants.NGHTTP2_REFUSED_STREAM) ? "REFUSED_STREAM" : `${code}`;
    },
    async far(step) {
      await (await openStreams(step, STREAMS * FAR)).session.goAway();
      assert.ok(step.held.length <= STREAMS, `${step.held.length} reached the app`);
    },
  },
  {
    name: "frames that do no work",
    covers: ["limits.control_frames"],
    downstreams: MULTIPLEXED,
    says: "GOAWAY",
    warning: passed("limits.control_frames"),
    under: async (step) => (await sendIdleFrames(step, ALLOWANCE - GREETINGS)).ping(),
    past: async (step) => `GOAWAY ${(await (await sendIdleFrames(step, ALLOWANCE + REFILL)).goAway()).text ?? ""}`,
    far: async (step) => (await sendIdleFrames(step, ALLOWANCE * FAR)).goAway(),
  },
  {
    name: "CONTINUATION frames",
    isQuick: true,
    downstreams: [HTTP2_DOWNSTREAM],
    says: "GOAWAY limits.control_frames",
    under: async (step) => assertServed(await (await sendContinuations(step, ALLOWANCE - GREETINGS - 1)).head()),
    past: async (step) => `GOAWAY ${(await (await sendContinuations(step, ALLOWANCE + REFILL)).session.goAway()).text}`,
    far: async (step) => (await sendContinuations(step, ALLOWANCE * FAR)).session.goAway(),
  },
  {
    name: "SPDY connections",
    covers: ["limits.spdy_connections"],
    settings: { limits: { spdy_connections: SPDY_CONNECTIONS }, timeouts: { request_head: "5m" } },
    downstreams: [SPDY_DOWNSTREAM],
    says: "GOAWAY to 1",
    warning: passed("limits.spdy_connections"),
    under: async (step) => assert.ok((await openSpdy(step, SPDY_CONNECTIONS)).every(Boolean), "one was refused"),
    past: async (step) => `GOAWAY to ${(await openSpdy(step, SPDY_CONNECTIONS + 1)).filter((isIn) => !isIn).length}`,
    async far(step) {
      // More would measure TLS handshakes.
      assert.equal((await openSpdy(step, SPDY_CONNECTIONS * 20)).filter(Boolean).length, SPDY_CONNECTIONS);
    },
  },
  {
    name: "a stream's window",
    settings: { timeouts: { next_endpoint: "1m" } },
    downstreams: [SPDY_DOWNSTREAM],
    says: "FLOW_CONTROL_ERROR",
    prepare: (step) => step.daemon.removeRoute(step.host),
    async under(step) {
      const call = await sendAhead(step, WINDOW);
      await call.session.ping();
      await step.route(step.server);
      await call.end();
      assertServed(await call.head());
    },
    async past(step) {
      // What a waiting request has taken in is given back to the window.
      await (await sendAhead(step, 2 * WINDOW)).wasReset();
      return `reset, ${(await step.logged()).detail}`;
    },
    far: async (step) => assert.equal(await (await sendAhead(step, WINDOW * FAR)).wasReset(), RESET.flowControl),
  },
  {
    name: "a stream's window",
    settings: { timeouts: { next_endpoint: "1m" } },
    downstreams: [HTTP2_DOWNSTREAM],
    says: "held back",
    prepare: (step) => step.daemon.removeRoute(step.host),
    under: async (step) => assertSays(await offerAhead(step, WINDOW), "taken"),
    // On a busy machine the client seems distant, and its window grows.
    past: (step) => offerAhead(step, WIDEST_WINDOW + 2 * WINDOW),
    far: async (step) => assertSays(await offerAhead(step, WINDOW * FAR), "held back"),
  },
  {
    name: "unread replies",
    settings: { limits: { response_head: "1MiB" } },
    downstreams: MULTIPLEXED,
    says: "not read",
    under: async (step) => assertSays(await leaveUnread(step, 224 * KIB), "read on"),
    // The kernel takes some megabytes first.
    past: (step) => leaveUnread(step, 16 * KIB * KIB),
    far: async (step) => assertSays(await leaveUnread(step, 256 * KIB * FAR), "not read"),
  },
];
