// Limits on what the router does for a backend, or takes from one.
import assert from "node:assert/strict";
import { constants } from "node:http2";
import { setTimeout as delay } from "node:timers/promises";
import { register, startRawHttp2Backend } from "../http2-backends.js";
import { FRAME, frame, SETTING, uint32 } from "../http2-frames.js";
import { eventually, formatHead, startRawBackend } from "../index.js";
import { many } from "../many.js";
import { assertServed, atMost, HTTP2_DOWNSTREAM, KIB, MOMENT_MS } from "./edge.js";

const ATTEMPTS = 3;
const IDLE = 4;
const STREAMS = 128;
const COMPRESSORS = 256;
/** The router counts some bytes for each besides its fields, so the edge is not at a whole MiB of these. */
const INTERIM = formatHead("HTTP/1.1 103 Early Hints", { Link: "l".repeat(31 * KIB) });

/** So many endpoints hang up on a request, unless it is the last of them to be asked. */
async function needTries(step, count) {
  let asked = 0;
  const onConnection = (wire) => wire.readHead().then(() => (++asked < count ? wire.end() : wire.respond()));
  await step.daemon.removeRoute(step.host);
  await step.route(...(await many(count, () => startRawBackend(step.scope, { onConnection }))));
  const { status } = await step.ask();
  assert.equal(asked, ATTEMPTS, `${asked} were asked`);
  return `${status} after ${asked} tries`;
}

async function leaveIdle(step, count) {
  const calls = await many(count, () => step.send({ target: "/hold" }), 10);
  await step.untilHeld(count);
  const sockets = step.held.map(({ socket }) => socket);
  step.release();
  for (const call of calls) assertServed(await call.response());
  await step.daemon.status();
  const open = () => sockets.filter(({ destroyed }) => !destroyed).length;
  await eventually(() => open() <= IDLE, "the router to close the rest");
  assert.equal(open(), IDLE, `${open()} are kept`);
  return count === IDLE ? "all are kept" : `${count - IDLE} closed`;
}

const connectionsIn = ({ length }) => (length === 1 ? "one connection" : `${length} connections are used`);

async function routeToHttp2(step, options) {
  const backend = await startRawHttp2Backend(step.scope, options);
  await step.daemon.removeRoute(step.host);
  await register(step.daemon, step.host, backend, { protocol: "http2" });
  return backend;
}

async function shareConnections(step, count) {
  const backend = await routeToHttp2(step);
  await many(count, () => step.send().then(backend.accept), 1);
  assert.equal(backend.peers.length, Math.ceil(count / STREAMS), connectionsIn(backend.peers));
  return connectionsIn(backend.peers);
}

async function cancelAtBackend(step, count) {
  const backend = await routeToHttp2(step);
  for (let sent = 0; sent <= count; sent++) {
    const session = await step.connect();
    session.send(step);
    const stream = await backend.accept();
    session.wire.reset();
    await stream.until(({ resetCode, peer }) => resetCode !== undefined || peer.isClosed);
  }
  return connectionsIn(backend.peers);
}

async function sendLongField(step, size) {
  const onStream = (stream) => stream.send(stream.head(200, { pad: "p".repeat(size * KIB) }, true));
  await routeToHttp2(step, { onStream });
  const { status } = await step.ask();
  return `${status}, ${(await step.logged()).cause}`;
}

async function refuseBody(step, size) {
  async function onConnection(wire) {
    while (await wire.readMessage().catch(() => null)) await wire.respond(413);
  }
  await step.daemon.removeRoute(step.host);
  const backend = await step.backend({ onConnection });
  await many(2, () => step.fetch({ method: "PUT", body: Buffer.alloc(size) }), 1);
  return connectionsIn(backend.connections);
}

/** The backend reads the whole body, and then refuses it as unread, once. */
async function refuseOnce(step, size) {
  let refusals = 1;
  const onStream = async (stream) => {
    stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(2 ** 24)));
    await stream.until(({ hasEnded, body, peer }) => hasEnded || body.length > 64 * KIB || peer.isClosed);
    if (refusals-- > 0) stream.send(stream.reset(constants.NGHTTP2_REFUSED_STREAM));
    else stream.respond("");
  };
  await routeToHttp2(step, { onStream, settings: { [SETTING.window]: 2 ** 30 } });
  const call = await step.send({ method: "POST", body: Buffer.alloc(size) });
  const { status } = await call.head();
  return `${status}, ${(await step.logged()).cause}`;
}

async function sendInterim(step, count) {
  const { call, peer } = await step.begin();
  // A final response that comes in the same read as the last of them still passes.
  void peer
    .write(INTERIM.repeat(count))
    .then(() => delay(MOMENT_MS))
    .then(() => peer.respond());
  const { status } = await call.head();
  return `${status}, ${(await step.logged()).detail ?? "passed"}`;
}

async function compressAtOnce(step, count) {
  const request = { target: "/begun", fields: { "Accept-Encoding": "gzip" } };
  const heads = await many(count, () => step.ask(request), 10);
  heads.forEach(assertServed);
  const compressed = heads.filter(({ fields }) => fields.get("content-encoding") === "gzip").length;
  assert.equal(compressed, COMPRESSORS, `${compressed} are compressed`);
  return count === compressed ? "all are compressed" : `${count - compressed} served as it is`;
}

const anotherConnection = { passes: "one connection", says: "connections are used" };

/** @type {import("./edge.js").Edge[]} */
export const BACKENDS = [
  atMost(ATTEMPTS, { name: "tries", covers: ["attempts"], says: "502 after 3 tries", attempt: needTries }),
  atMost(IDLE, {
    name: "idle connections to a backend",
    covers: ["idle_connections"],
    settings: { idle_connections: IDLE, timeouts: { backend_idle: "1m" } },
    passes: "all are kept",
    says: "closed",
    attempt: leaveIdle,
  }),
  atMost(64 * KIB, { name: "a body that is sent again", says: "502, backend_refused_stream", attempt: refuseOnce }),
  atMost(8 * KIB, { ...anotherConnection, name: "a body that a backend refuses", attempt: refuseBody }),
  atMost(STREAMS, {
    ...anotherConnection,
    name: "streams to a backend",
    farthest: STREAMS * 5,
    isQuick: false,
    attempt: shareConnections,
  }),
  atMost(63, {
    ...anotherConnection,
    name: "cancelled streams to a backend",
    farthest: 640,
    isQuick: false,
    attempt: cancelAtBackend,
  }),
  atMost(127, {
    name: "one field from an HTTP/2 backend, in KiB",
    settings: { limits: { response_head: "128KiB" } },
    says: "502",
    attempt: sendLongField,
  }),
  atMost(32, {
    name: "interim responses of 31 KiB",
    downstreams: [HTTP2_DOWNSTREAM],
    says: "502, too many interim responses",
    prepare: (step) => step.daemon.removeRoute(step.host),
    isQuick: false,
    attempt: sendInterim,
  }),
  atMost(COMPRESSORS, {
    name: "responses compressed at once",
    settings: { gzip: { enabled: true } },
    passes: "all are compressed",
    says: "served as it is",
    farthest: COMPRESSORS * 4,
    // The manual gives 300 KiB for each.
    memory: 160 * KIB,
    isQuick: false,
    attempt: compressAtOnce,
  }),
];
