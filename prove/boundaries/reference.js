// A second reading of RFC 9112, which shares no code with the router's. Text is Latin-1: a character a byte.

const TOKEN = "[!#$%&'*+.^_`|~\\w-]+";
const TEXT = "[\\t\\x20-\\x7e\\x80-\\xff]*";
const SECTION = `((?:${TOKEN}:${TEXT}\\r\\n)*)\\r\\n`;
const REQUEST_HEAD = new RegExp(`[\\r\\n]*(${TOKEN}) ([\\x21-\\x7e\\x80-\\xff]+) HTTP/1\\.(\\d)\\r\\n${SECTION}`, "y");
const STRICT = {
  responseHead: new RegExp(`HTTP/1\\.(\\d) ([1-9]\\d\\d)(?: ${TEXT})?\\r\\n${SECTION}`, "y"),
  chunkLine: new RegExp(`([0-9a-fA-F]+)(?:[ \\t]*;${TEXT})?\\r\\n`, "y"),
  chunkEnd: /\r\n/y,
  trailers: new RegExp(SECTION, "y"),
  lengthsBesideChunked: 0,
};
const LOOSE_LINE = `${TEXT}\\r?\\n`;
const FRAMING = "(?:content-length|transfer-encoding)[ \\t]*:";
const LOOSE_FIELD = `(?:${FRAMING}${LOOSE_LINE}|(?!${FRAMING})${TOKEN}[ \\t]*:${LOOSE_LINE}(?:[ \\t]${LOOSE_LINE})*)`;
const LOOSE_SECTION = `(${LOOSE_FIELD}*)\\r?\\n`;
/** With the faults that a proxy may mend in a response. */
const MENDABLE = {
  responseHead: new RegExp(`HTTP/1\\.(\\d)[ \\t]+([1-9]\\d\\d)(?:[ \\t]${TEXT})?\\r?\\n${LOOSE_SECTION}`, "iy"),
  chunkLine: new RegExp(`([0-9a-fA-F]+)[ \\t]*(?:;${TEXT})?\\r?\\n`, "y"),
  chunkEnd: /\r?\n/y,
  trailers: new RegExp(LOOSE_SECTION, "iy"),
  lengthsBesideChunked: 1,
};

/**
 * @typedef {object} Message
 * @property {string} body as much of it as can be read
 * @property {boolean} isWhole
 * @property {boolean} isLast nothing may be read from the connection after it
 * @property {number} end where the next message starts
 * @property {(name: string) => string[]} list the members of a field
 */

/** @typedef {Message & {method: string, target: string}} Request */
/** @typedef {Message & {status: number, endsAtClose: boolean}} Response */

/**
 * @param {RegExp} pattern
 * @param {string} text
 * @param {number} at
 * @returns {RegExpExecArray | null}
 */
function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

/**
 * @param {string} lines
 * @returns {Message["list"]}
 */
function listsOf(lines) {
  const all = lines.split(/\r?\n(?![ \t])/).map((line) => line.replace(/[ \t]*:/, ":").replace(/\r?\n/g, ""));
  return (name) =>
    all
      .filter((line) => line.toLowerCase().startsWith(`${name}:`))
      .flatMap((line) => line.slice(name.length + 1).split(","))
      .map((member) => member.replace(/^[ \t]+|[ \t]+$/g, "").toLowerCase());
}

/**
 * @param {Message["list"]} list
 * @param {string} minor the version's last digit
 * @param {typeof STRICT} [syntax]
 * @returns {number | "chunked" | "none" | "ambiguous"}
 */
function framingOf(list, minor, syntax = STRICT) {
  const [lengths, codings] = [list("content-length"), list("transfer-encoding")];
  const mayChunk = new Set(lengths).size <= syntax.lengthsBesideChunked && minor !== "0";
  if (codings.length > 0) return `${codings}` === "chunked" && mayChunk ? "chunked" : "ambiguous";
  if (lengths.length === 0) return "none";
  return lengths.every((length) => /^\d+$/.test(length) && length === lengths[0]) ? Number(lengths[0]) : "ambiguous";
}

/**
 * @param {string} text
 * @param {number} at
 * @param {number | "chunked"} framing
 * @param {typeof STRICT} [syntax]
 * @returns {{body: string, isWhole: boolean, end: number}}
 */
function readBody(text, at, framing, syntax = STRICT) {
  if (framing !== "chunked") {
    return { body: text.slice(at, at + framing), isWhole: at + framing <= text.length, end: at + framing };
  }
  let body = "";
  for (let line; (line = matchAt(syntax.chunkLine, text, at));) {
    const size = parseInt(line[1], 16);
    at += line[0].length;
    const trailers = size === 0 && matchAt(syntax.trailers, text, at);
    if (trailers) return { body, isWhole: true, end: at + trailers[0].length };
    body += text.slice(at, (at += size));
    const end = size > 0 && matchAt(syntax.chunkEnd, text, at);
    if (!end) break;
    at += end[0].length;
  }
  return { body, isWhole: false, end: text.length };
}

/**
 * @param {Message["list"]} list
 * @param {string} minor
 * @returns {boolean}
 */
function closes(list, minor) {
  return list("connection").includes("close") || (minor === "0" && !list("connection").includes("keep-alive"));
}

/**
 * @param {string} text
 * @param {number} at
 * @returns {Request | null} null unless a whole and valid head starts there
 */
export function readRequest(text, at) {
  const head = matchAt(REQUEST_HEAD, text, at);
  if (!head) return null;
  const [{ length }, method, target, minor, lines] = head;
  const list = listsOf(lines);
  const framing = framingOf(list, minor);
  if (framing === "ambiguous") return null;
  const content = readBody(text, at + length, framing === "none" ? 0 : framing);
  const offers = list("connection").includes("upgrade") && list("upgrade").includes("websocket");
  const mayUpgrade = offers && minor !== "0" && (framing === "none" || framing === 0);
  const isLast = !content.isWhole || closes(list, minor) || mayUpgrade;
  return { method, target: target.replace(/^https?:\/\/[^/?]+/i, ""), list, isLast, ...content };
}

/**
 * @param {string} text all that a client sent
 * @returns {Request[]} all that a server may take from it
 */
export function readRequests(text) {
  const requests = [];
  for (let request; !requests.at(-1)?.isLast && (request = readRequest(text, requests.at(-1)?.end ?? 0));) {
    requests.push(request);
  }
  return requests;
}

/**
 * Passes over interim responses.
 * @param {string} text
 * @param {number} at
 * @param {string} method the request's
 * @param {typeof STRICT} [syntax]
 * @returns {Response | null} null unless a whole and valid final head comes
 */
export function readResponse(text, at, method, syntax = STRICT) {
  const head = text.startsWith("HTTP", at) && matchAt(syntax.responseHead, text, at);
  if (!head) return null;
  const [{ length }, minor, digits, lines] = head;
  const [status, list] = [Number(digits), listsOf(lines)];
  const framing = framingOf(list, minor, syntax);
  if (framing === "ambiguous" || status === 101) return null;
  at += length;
  if (status < 200) return readResponse(text, at, method, syntax);
  const hasBody = method !== "HEAD" && status !== 204 && status !== 304;
  const endsAtClose = hasBody && framing === "none";
  const content = readBody(text, at, !hasBody ? 0 : endsAtClose ? text.length - at : framing, syntax);
  return { status, list, endsAtClose, isLast: !content.isWhole || endsAtClose || closes(list, minor), ...content };
}

/**
 * As a proxy may read an app's response. One that needs mending is the last on its connection.
 * @param {string} text
 * @param {string} method the request's
 * @returns {Response | null}
 */
export function readAppResponse(text, method) {
  const strict = readResponse(text, 0, method);
  const mended = strict?.isWhole ? null : readResponse(text, 0, method, MENDABLE);
  return mended ? { ...mended, isLast: true } : strict;
}
