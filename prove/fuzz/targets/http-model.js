// HTTP/1.1 as RFC 9112 and the manual describe it, read whole and by patterns. It shares no code with `lib/protocols/http1/`.
const TOKEN = "[!#$%&'*+.^_`|~0-9A-Za-z-]+";
const TEXT = "[\\t\\x20-\\x7e\\x80-\\xff]*";
const REQUEST_LINE = new RegExp(`(${TOKEN}) ([!"$-~\\x80-\\xff]+) HTTP/1\\.(\\d)\\r\\n`, "y");
const STATUS_LINE = new RegExp(`HTTP/1\\.(\\d)[ \\t]+([1-9]\\d\\d)(?:[ \\t](${TEXT}))?\\r?\\n`, "y");
const REQUEST_SYNTAX = {
  field: new RegExp(`(${TOKEN}):(${TEXT})\\r\\n`, "y"),
  chunk: new RegExp(`([0-9A-Fa-f]+)(?:[ \\t]*;${TEXT})?\\r\\n`, "y"),
  lineEnd: /\r\n/y,
};
/** With what a proxy may mend. */
const RESPONSE_SYNTAX = {
  field: new RegExp(`(${TOKEN})[ \\t]*:(${TEXT}(?:\\r?\\n[ \\t]${TEXT})*)\\r?\\n`, "y"),
  chunk: new RegExp(`([0-9A-Fa-f]+)[ \\t]*(?:;${TEXT})?\\r?\\n`, "y"),
  lineEnd: /\r?\n/y,
};
const LONGEST_CHUNK_LINE = 16 * 1024;
const AUTHORITY = /^([A-Za-z0-9_.~-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]*)?$/;

/** The fields that are dropped from trailers, beside those that start with `x-forwarded-`. */
export const GUARDED = `host content-length transfer-encoding connection upgrade te keep-alive proxy-connection
  proxy-authenticate proxy-authorization http2-settings expect date x-forwarded-for x-forwarded-proto forwarded
  x-forwarded-client-cert strict-transport-security x-real-ip x-vcap-request-id x-request-start x-cf-applicationid
  x-cf-instanceindex x-cf-instanceid x-cf-proxy-signature x-cf-app-instance router2g-hops idempotency-key
  x-idempotency-key`.split(/\s+/);

/** @typedef {[name: string, value: string][]} Pairs */

/**
 * @param {Pairs} pairs
 * @returns {Pairs}
 */
export function unguarded(pairs) {
  const isGuarded = (name) => GUARDED.includes(name) || /^x-forwarded-./.test(name);
  return pairs.filter(([name]) => !isGuarded(name.replace(/[^a-z0-9]/g, "-")));
}

/**
 * @param {string} text
 * @returns {string}
 */
export function trim(text) {
  return /[^ \t](?:.*[^ \t])?/s.exec(text)?.[0] ?? "";
}

const valuesOf = (fields, wanted) => fields.filter(([name]) => name === wanted).map(([, value]) => value);
const membersOf = (fields, name) => valuesOf(fields, name).flatMap((value) => value.toLowerCase().split(",").map(trim));

/**
 * @param {Pairs} fields
 * @param {boolean} isHttp10
 * @param {number} [mostLengths] how many different lengths may stand beside `chunked`
 * @returns {number | "chunked" | "none" | "invalid"}
 */
function framingOf(fields, isHttp10, mostLengths = 0) {
  const [lengths, codings] = [membersOf(fields, "content-length"), membersOf(fields, "transfer-encoding")];
  if (codings.length > 0)
    return !isHttp10 && new Set(lengths).size <= mostLengths && `${codings}` === "chunked" ? "chunked" : "invalid";
  if (lengths.length === 0) return "none";
  const isNumber = new Set(lengths).size === 1 && /^\d+$/.test(lengths[0]) && Number(lengths[0]) < 1e15;
  return isNumber ? Number(lengths[0]) : "invalid";
}

/** Finds the messages up to the first that is invalid or unfinished. One whose body is that has null for `trailers`. */
export class Model {
  at = 0;
  #syntax = REQUEST_SYNTAX;

  /**
   * @param {string} wire
   * @param {{head: number, fields: number}} limits
   */
  constructor(wire, limits) {
    Object.assign(this, { wire, limits });
  }

  /** @returns {object[]} */
  requests() {
    return this.#messages(() => this.#requestHead());
  }

  /**
   * @param {boolean} answersHead
   * @returns {object[]}
   */
  responses(answersHead) {
    this.#syntax = RESPONSE_SYNTAX;
    return this.#messages(() => this.#responseHead(answersHead));
  }

  #messages(readHead) {
    const messages = [];
    for (let head; messages.at(-1)?.trailers !== null && (head = readHead());) {
      const { framing, ...rest } = head;
      messages.push({ ...rest, ...(framing === "chunked" ? this.#chunks() : this.#bytes(framing)) });
    }
    return messages;
  }

  #take(pattern) {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.wire);
    if (found) this.at = pattern.lastIndex;
    return found;
  }

  #fields(start) {
    const fields = [];
    for (let line; (line = this.#take(this.#syntax.field));) {
      const [name, pieces] = [line[1].toLowerCase(), line[2].split(/\r?\n[ \t]+/)];
      if (pieces.length > 1 && ["content-length", "transfer-encoding"].includes(name)) return null;
      fields.push([name, trim(pieces.join(" "))]);
    }
    const isWhole =
      this.#take(this.#syntax.lineEnd) && this.at - start <= this.limits.head && fields.length <= this.limits.fields;
    return isWhole ? fields : null;
  }

  #requestHead() {
    if (this.#take(/[\r\n]*/y)[0].length > this.limits.head) return null;
    const line = this.#take(REQUEST_LINE);
    const fields = line && this.#fields(line.index);
    if (!fields) return null;
    const [, method, sentTarget, minor] = line;
    const framing = framingOf(fields, minor === "0");
    const hosts = valuesOf(fields, "host");
    let [host = "", target] = [hosts[0], sentTarget];
    if (framing === "invalid" || method === "CONNECT" || hosts.length > 1 || !AUTHORITY.test(host)) return null;
    if (target[0] !== "/" && !(target === "*" && method === "OPTIONS")) {
      const [, authority, rest] = /^https?:\/\/([^/?]+)(.*)/is.exec(target) ?? [];
      if (!authority || !AUTHORITY.test(authority)) return null;
      if (hosts.length > 0 || minor === "0") host = authority;
      target = rest === "" && method === "OPTIONS" ? "*" : rest.replace(/^\/?/, "/");
    }
    const options = membersOf(fields, "connection");
    const keepAlive = !options.includes("close") && (minor !== "0" || options.includes("keep-alive"));
    return { start: [method, target, host, keepAlive], fields, framing: framing === "none" ? 0 : framing };
  }

  #responseHead(answersHead) {
    const line = this.#take(STATUS_LINE);
    const fields = line && this.#fields(line.index);
    if (!fields) return null;
    const [status, framing] = [Number(line[2]), framingOf(fields, line[1] === "0", 1)];
    if (framing === "invalid") return null;
    const hasBody = !answersHead && status >= 200 && status !== 204 && status !== 304;
    return {
      start: [status, trim(line[3] ?? "")],
      fields,
      framing: !hasBody ? 0 : framing === "none" ? Infinity : framing,
    };
  }

  #bytes(length) {
    const body = this.wire.slice(this.at, this.at + length);
    this.at += body.length;
    return { body, trailers: body.length === length ? [] : null };
  }

  #chunks() {
    let body = "";
    for (let line; (line = this.#take(this.#syntax.chunk));) {
      const size = parseInt(line[1], 16);
      if (line[0].length > LONGEST_CHUNK_LINE || !Number.isSafeInteger(size)) break;
      if (size === 0) {
        const trailers = this.#fields(this.at);
        return { body, trailers: trailers && unguarded(trailers) };
      }
      body += this.#bytes(size).body;
      if (!this.#take(this.#syntax.lineEnd)) break;
    }
    return { body, trailers: null };
  }
}
