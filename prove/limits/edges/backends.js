// Limits on what the router does for a backend, or takes from one.
import assert from "node:assert/strict";
import { constants } from "node:http2";
import { setTimeout as delay } from "node:timers/promises";
import { register, startRawHttp2Backend } from "../../../testkit/http2-backends.js";
import { FRAME, frame, SETTING, uint32 } from "../../../testkit/http2-frames.js";
import { eventually, formatHead, startRawBackend } from "../../../testkit/index.js";
import { many } from "../many.js";
import { assertServed, atMost, HTTP2_FRONT, KIB, MOMENT_MS } from "./edge.js";

const ATTEMPTS = 3;
const IDLE = 4;
const STREAMS = 128;
const COMPRESSORS = 256;
/** The router counts some bytes for each besides its fields, so the edge is not at a whole MiB of these. */
const INTERIM = formatHead("HTTP/1.1 103 Early Hints", { Link: "l".repeat(31 * KIB) });

/** So many endpoints hang up on a request, unless it is the last of them to be asked. */
async function needTries(scene, count) {
  let asked = 0;
  const onConnection = (wire) => wire.readHead().then(() => (++asked < count ? wire.end() : wire.respond()));
  await scene.daemon.removeRoute(scene.host);
  await scene.route(...(await many(count, () => startRawBackend(scene.scope, { onConnection }))));
  const { status } = await scene.ask();
  assert.equal(asked, ATTEMPTS, `${asked} were asked`);
  return `${status} after ${asked} tries`;
}

async function leaveIdle(scene, count) {
  const calls = await many(count, () => scene.send({ target: "/hold" }), 10);
  await scene.untilHeld(count);
  const sockets = scene.held.map(({ socket }) => socket);
  scene.release();
  for (const call of calls) assertServed(await call.response());
  await scene.daemon.status();
  const open = () => sockets.filter(({ destroyed }) => !destroyed).length;
  await eventually(() => open() <= IDLE, "the router to close the rest");
  assert.equal(open(), IDLE, `${open()} are kept`);
  return count === IDLE ? "all are kept" : `${count - IDLE} closed`;
}

const connectionsIn = ({ length }) => (length === 1 ? "one connection" : `${length} connections are used`);

async function routeToHttp2(scene, options) {
  const backend = await startRawHttp2Backend(scene.scope, options);
  await scene.daemon.removeRoute(scene.host);
  await register(scene.daemon, scene.host, backend, { protocol: "http2" });
  return backend;
}

async function shareConnections(scene, count) {
  const backend = await routeToHttp2(scene);
  await many(count, () => scene.send().then(backend.accept), 1);
  assert.equal(backend.peers.length, Math.ceil(count / STREAMS), connectionsIn(backend.peers));
  return connectionsIn(backend.peers);
}

async function cancelAtBackend(scene, count) {
  const backend = await routeToHttp2(scene);
  for (let sent = 0; sent <= count; sent++) {
    const session = await scene.connect();
    session.send(scene);
    const stream = await backend.accept();
    session.wire.reset();
    await stream.until(({ resetCode, peer }) => resetCode !== undefined || peer.isClosed);
  }
  return connectionsIn(backend.peers);
}

async function sendLongField(scene, size) {
  const onStream = (stream) => stream.send(stream.head(200, { pad: "p".repeat(size) }, true));
  await routeToHttp2(scene, { onStream });
  const { status } = await scene.ask();
  return `${status}, ${(await scene.logged()).cause}`;
}

async function refuseBody(scene, size) {
  async function onConnection(wire) {
    while (await wire.readMessage().catch(() => null)) await wire.respond(413);
  }
  await scene.daemon.removeRoute(scene.host);
  const backend = await scene.backend({ onConnection });
  await many(2, () => scene.fetch({ method: "PUT", body: Buffer.alloc(size) }), 1);
  return connectionsIn(backend.connections);
}

/** The backend reads the whole body, and then refuses it as unread, once. */
async function refuseOnce(scene, size) {
  let refusals = 1;
  const onStream = async (stream) => {
    stream.send(frame(FRAME.windowUpdate, 0, 0, uint32(2 ** 24)));
    await stream.until(({ hasEnded, body, peer }) => hasEnded || body.length > 64 * KIB || peer.isClosed);
    if (refusals-- > 0) stream.send(stream.reset(constants.NGHTTP2_REFUSED_STREAM));
    else stream.respond("");
  };
  await routeToHttp2(scene, { onStream, settings: { [SETTING.window]: 2 ** 30 } });
  const call = await scene.send({ method: "POST", body: Buffer.alloc(size) });
  const { status } = await call.head();
  return `${status}, ${(await scene.logged()).cause}`;
}

async function sendInterim(scene, count) {
  const { call, peer } = await scene.begin();
  // A final response that comes in the same read as the last of them still passes.
  void peer
    .write(INTERIM.repeat(count))
    .then(() => delay(MOMENT_MS))
    .then(() => peer.respond());
  const { status } = await call.head();
  return `${status}, ${(await scene.logged()).detail ?? "passed"}`;
}

async function compressAtOnce(scene, count) {
  const request = { target: "/begun", fields: { "Accept-Encoding": "gzip" } };
  const heads = await many(count, () => scene.ask(request), 10);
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
    attempt: shareConnections,
  }),
  atMost(63, { ...anotherConnection, name: "cancelled streams to a backend", farthest: 640, attempt: cancelAtBackend }),
  atMost(64 * KIB, {
    name: "one field from an HTTP/2 backend",
    settings: { limits: { response_head: "1MiB" } },
    says: "502",
    attempt: sendLongField,
  }),
  atMost(32, {
    name: "interim responses of 31 KiB",
    fronts: [HTTP2_FRONT],
    says: "502, too many interim responses",
    prepare: (scene) => scene.daemon.removeRoute(scene.host),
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
    attempt: compressAtOnce,
  }),
];
