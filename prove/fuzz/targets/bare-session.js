import assert from "node:assert/strict";
import { ConnectionError } from "#lib/protocols/streams/errors";
import { STREAM_WINDOW } from "#lib/protocols/streams/receive-window";
import { cut } from "./cutting.js";
import { bytesOf } from "./script.js";

/** @typedef {(owner: object) => import("#lib/protocols/streams/session").Session} MakeSession */

/**
 * @param {MakeSession} makeSession
 * @param {string[]} pieces
 * @returns {unknown[]} what a session alone tells its streams and writes, with the pieces of a body joined
 */
function readAll(makeSession, pieces) {
  const events = [];
  const note = (...event) => events.push(event);
  const handlerOf = (id) => ({
    onFields: (section, isLast) => note(id, section, isLast),
    onData(bytes, start, end) {
      if (events.at(-1)?.[0] !== -id) note(-id, "");
      events.at(-1)[1] += bytes.latin1Slice(start, end);
    },
    onEnd: () => note(id, "end"),
    onReset: (code, cause) => note(id, code, cause),
    onClosed: () => note(id, "closed"),
    onException: assert.ifError,
  });
  const onStream = (stream) => (stream.handler = handlerOf(stream.id));
  const session = makeSession({ onStream, onStreamLimit() {}, onStreamClosed() {}, onFlushDue() {} });
  // Windows that grow would open at points that depend on the reads.
  session.windowBudget = 0;
  try {
    for (const bytes of pieces.map(bytesOf)) {
      session.read(bytes, 0, bytes.length);
      bytes.fill("!");
    }
  } catch (error) {
    if (!(error instanceof ConnectionError)) throw error;
    note(error.message, error.code);
  }
  let written = "";
  session.flush({ write: (bytes, start, end) => (written += bytes.latin1Slice(start, end)) });
  return [events, written];
}

/**
 * @param {MakeSession} makeSession
 * @param {string} wire
 * @param {import("../../../testkit/random.js").Random} random
 */
export function assertSameWhenCut(makeSession, wire, random) {
  // From there on a window is reopened, after whichever piece passes the mark.
  if (wire.length >= STREAM_WINDOW / 2) return;
  assert.deepEqual(readAll(makeSession, cut(wire, random)), readAll(makeSession, [wire]));
}
