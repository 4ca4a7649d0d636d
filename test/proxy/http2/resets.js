import { constants } from "node:http2";
import t from "tap";
import { headWith } from "../../../testkit/http2-cases.js";
import { fieldBlock, FRAME, frame, headFrames, uint32 } from "../../../testkit/http2-frames.js";
import {
  casesFrom,
  chunk,
  CUT_SHORT,
  HTTP2_DOWNSTREAM,
  KB,
  lastChunk,
  noise,
  runCases,
  switchingProtocols,
} from "../../../testkit/index.js";

const { NGHTTP2_NO_ERROR, NGHTTP2_CANCEL, NGHTTP2_INTERNAL_ERROR, NGHTTP2_PROTOCOL_ERROR } = constants;
const CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const RESETS = { NO_ERROR: NGHTTP2_NO_ERROR, CANCEL: NGHTTP2_CANCEL, INTERNAL_ERROR: NGHTTP2_INTERNAL_ERROR };

const resets = {
  ...casesFrom("an upload never looks whole after", RESETS, async (t, stage, code) => {
    const { call, peer, received } = await stage.begin({ method: "POST", streaming: true });
    const body = peer.body(received);
    call.write("some");
    await body.read(4);
    call.cancel(code);
    await t.rejects(body.rest(), CUT_SHORT);
    t.has(await stage.logged(), { status: 499, ended_by: "client" });
  }),

  ...casesFrom("an upload that was accepted early never looks whole after", RESETS, async (t, stage, code) => {
    const { call, peer, received } = await stage.begin({ method: "POST", streaming: true });
    peer.respond(202);
    await call.response();
    call.cancel(code);
    await t.rejects(peer.body(received).rest(), CUT_SHORT);
  }),

  ...casesFrom("the backend is freed, and other streams go on, after", RESETS, async (t, stage, code) => {
    const backend = await stage.backend();
    const session = await stage.connect({ window: KB });
    const begin = async (call) => {
      const peer = await backend.accept();
      return { call, peer, received: await peer.readHead() };
    };
    const send = (request) => begin(session.send({ host: stage.host, ...request }));
    const [kept, blocked] = [await send(), await send()];
    blocked.call.holdWindow();
    blocked.peer.write(CHUNKED, chunk(noise(100 * KB)));
    await blocked.call.head();
    const tunnel = await begin(session.openWebSocket({ host: stage.host }));
    tunnel.peer.write(switchingProtocols(tunnel.received));
    await tunnel.call.head();
    const waiting = [await send(), await send({ method: "HEAD" }), await send({ method: "HEAD", streaming: true })];
    for (const { call, peer } of [blocked, tunnel, ...waiting, await begin(session.openWebSocket(stage))]) {
      call.cancel(code);
      t.ok(await peer.ended());
    }
    kept.peer.respond(200, {}, "kept");
    t.equal((await kept.call.response()).body, "kept");
  }),

  async "malformed trailers on a WebSocket's stream end its tunnel"(t, stage) {
    const backend = await stage.backend();
    const call = (await stage.connect()).openWebSocket(stage);
    const peer = await backend.accept();
    peer.write(switchingProtocols(await peer.readHead()));
    await call.head();
    await call.end({ ":path": "/" });
    t.equal(await call.wasReset(), NGHTTP2_PROTOCOL_ERROR);
    t.ok(await peer.ended());
  },

  ...casesFrom("a request reaches no backend if it comes in one write with", RESETS, async (t, stage, code) => {
    const app = await stage.app();
    const session = await stage.connect();
    const { id } = session.newCall();
    session.write(headFrames(id, fieldBlock(headWith(stage)), true), frame(FRAME.reset, 0, id, uint32(code)));
    await session.send({ host: stage.host, target: "/next" }).response();
    t.same(
      app.requests.map(({ target }) => target),
      ["/next"],
    );
  }),

  async "a response that is cut short is reset with an error, and other streams go on"(t, stage) {
    const { session, call, peer } = await stage.begin();
    peer.write(CHUNKED, chunk("some"));
    await call.head();
    peer.end();
    t.equal(await call.wasReset(), NGHTTP2_INTERNAL_ERROR);
    await t.rejects(call.body.rest(), CUT_SHORT);
    t.equal((await session.send({ host: "nowhere.test" }).response()).status, 404);
  },

  async "a response that is still held is not ended with NO_ERROR when its connection ends"(t, stage) {
    const backend = await stage.backend();
    const session = await stage.connect({ window: 2 });
    const call = session.send({ host: stage.host });
    call.holdWindow();
    const peer = await backend.accept();
    await peer.readHead();
    peer.write(CHUNKED, chunk(noise(KB)), lastChunk());
    await stage.logged({ cause: "complete" });
    session.wire.end();
    await session.wire.ended();
    t.not(call.resetCode, NGHTTP2_NO_ERROR);
    call.openWindow();
    await t.rejects(call.response(), CUT_SHORT);
  },
};

runCases(t, { downstreams: [HTTP2_DOWNSTREAM], everyDownstream: resets });
