import { Fields } from "./messages.js";
import { control, data, FIN, RESET, TYPE } from "./spdy-frames.js";
import { StreamCall } from "./stream-call.js";

const FORBIDDEN_NAME = /[A-Z]|^(:|(connection|keep-alive|proxy-connection|transfer-encoding)$)/;

/** `fields` is an object, as for `formatHead`. The values of a repeated field are joined with NULs. */
export function toSpdyPairs(fields = {}) {
  const joined = new Map();
  for (const [name, values] of Object.entries(fields)) {
    const all = [joined.get(name.toLowerCase()) ?? [], values ?? []].flat();
    if (all.length > 0) joined.set(name.toLowerCase(), all.join("\0"));
  }
  return [...joined];
}

function checkedFields(pairs) {
  const bad = pairs.find(([name, value]) => FORBIDDEN_NAME.test(name) || /[\r\n]|^\0|\0\0|\0$/.test(value));
  if (bad) throw new Error(`SPDY forbids the field ${JSON.stringify(bad)}`);
  if (new Map(pairs).size < pairs.length) throw new Error("a name is repeated in a header block");
  return new Fields(pairs.flatMap(([name, values]) => values.split("\0").map((value) => [name, value])));
}

/** One SPDY stream, as a call of `downstreams.js`. A malformed response makes it throw. */
export class SpdyCall extends StreamCall {
  #hasReply = false;
  #trailers = [];

  parseHead([[name, line], version, ...pairs]) {
    const [, status, reason = ""] = /^([2-9]\d\d)(?: (.+))?$/.exec(line) ?? [];
    if (name !== ":status" || !status || `${version}` !== ":version,HTTP/1.1") {
      throw new Error(`a response began with ${name} ${line} ${version}`);
    }
    return { status: Number(status), reason, fields: checkedFields(pairs) };
  }

  parseTrailers() {
    return checkedFields(this.#trailers);
  }

  dataFrame(ends, bytes) {
    return data(this.id, ends ? FIN : 0, bytes);
  }

  trailersFrame(trailers) {
    return control(TYPE.headers, FIN, this.id, this.session.block(toSpdyPairs(trailers)));
  }

  resetFrame(code = RESET.cancel) {
    return control(TYPE.reset, 0, this.id, code);
  }

  windowFrame(increment) {
    return control(TYPE.windowUpdate, 0, this.id, increment);
  }

  isWindowDue(unacknowledged) {
    return this.session.acknowledges && unacknowledged >= this.session.ownWindow / 2;
  }

  onFields(type, pairs) {
    if ((type === TYPE.reply) === this.#hasReply) throw new Error("a stream must have one reply, first");
    if (this.#hasReply) this.#trailers.push(...pairs);
    else this.heads.push(pairs);
    this.#hasReply = true;
  }

  onData(bytes) {
    if (this.hasEnded || !this.#hasReply) throw new Error("DATA outside a body");
    super.onData(bytes);
  }
}
