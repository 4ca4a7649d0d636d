import { constants } from "node:http2";
import { fieldBlock, FLAG, FRAME, frame, headFrames, uint32 } from "./http2-frames.js";
import { Fields } from "./messages.js";
import { StreamCall } from "./stream-call.js";

const FORBIDDEN_NAME = /[A-Z]|^(:|(connection|keep-alive|proxy-connection|transfer-encoding|upgrade)$)/;

/** `fields` is an object, as for `formatHead`. */
export function toPairs(fields = {}) {
  return Object.entries(fields).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name.toLowerCase(), value]),
  );
}

function checkedFields(pairs) {
  const bad = pairs.find(([name, value]) => FORBIDDEN_NAME.test(name) || /[\0\r\n]|^[ \t]|[ \t]$/.test(value));
  if (bad) throw new Error(`HTTP/2 forbids the field ${JSON.stringify(bad)}`);
  return new Fields(pairs);
}

/** One stream, as a call of `downstreams.js`. A response that RFC 9113 §8 calls malformed makes it throw. */
export class Http2Call extends StreamCall {
  #hasFinal = false;
  #trailers = [];
  #isHeld = false;

  /** Opens this stream's window no further, until `openWindow`. */
  holdWindow() {
    this.#isHeld = true;
  }

  openWindow() {
    this.#isHeld = false;
    this.acknowledge();
  }

  async tunnel() {
    const { status } = await this.head();
    if (status !== 200) throw new Error(`the handshake was answered with ${status}`);
    return this.wire;
  }

  parseHead([[name, status], ...pairs]) {
    if (name !== ":status" || status === "101") throw new Error(`a response began with ${name} ${status}`);
    return { status: Number(status), fields: checkedFields(pairs) };
  }

  parseTrailers() {
    return checkedFields(this.#trailers);
  }

  dataFrame(ends, bytes) {
    return frame(FRAME.data, ends ? FLAG.endStream : 0, this.id, bytes);
  }

  trailersFrame(trailers) {
    return headFrames(this.id, fieldBlock(toPairs(trailers)), true);
  }

  resetFrame(code = constants.NGHTTP2_CANCEL) {
    return frame(FRAME.reset, 0, this.id, uint32(code));
  }

  windowFrame(increment) {
    return frame(FRAME.windowUpdate, 0, this.id, uint32(increment));
  }

  isWindowDue(unacknowledged) {
    return unacknowledged > this.session.ownWindow / 2 && !this.#isHeld;
  }

  onFields(pairs) {
    if (this.#hasFinal) this.#trailers = pairs;
    else this.heads.push(pairs);
    this.#hasFinal ||= pairs[0]?.[1] >= 200;
  }
}
