// The ways, right and wrong, to put a body behind an HTTP/1.1 head. They serve requests and responses alike.

/** @typedef {import("../../testkit/random.js").Random} Random */
/** @typedef {{lines: string, wire: string}} Framed The fields that announce a body, and the body as it is sent. */

const CHUNKED = "Transfer-Encoding: chunked\r\n";

const GOOD_LENGTHS = [
  ...Array(4).fill("Content-Length: N"),
  "content-length:N",
  "CONTENT-LENGTH:\t00N ",
  "Content-Length: N, N",
  "Content-Length: N\r\nContent-Length: N",
  "Content-Length: N\r\nConnection: Content-Length",
  "Content-Length: N\r\nTransfer_Encoding: chunked",
];
const GOOD_CODINGS = [
  ...Array(4).fill("Transfer-Encoding: chunked"),
  "transfer-encoding:\tChunked ",
  "Transfer-Encoding: chunked\r\nConnection: Transfer-Encoding",
  "Transfer-Encoding: chunked\r\nContent_Length: 0",
];
const BAD_LENGTHS = [
  ...["+N", "-N", "N.0", "0xN", "Ne0", "N 0", "N,", ",N", "N, 0", "N;q=1", '"N"', "", "\vN", "N\0", "N\xa0", "\r\n N"]
    .concat("18446744073709551616", "4294967296", "N\r\nContent-Length: 0", "0\r\nContent-Length: N")
    .map((value) => `Content-Length: ${value}`),
  ...["Content-Length : N", " Content-Length: N", "Content-Length\t: N", "Content\rLength: N", "Content_Length: N"],
  ...["A: b\nContent-Length: N", "A: b\rContent-Length: N", "A: b\n\nContent-Length: N", "A\r\nContent-Length: N"],
  "Content-Length: N\r\nTransfer-Encoding: identity",
  "Content-Length: N\r\nTransfer-Encoding:",
  "Content-Length: N\r\nTransfer-Encoding: chunked",
];
const BAD_CODINGS = [
  ...["xchunked", "chunked, identity", "identity, chunked", "gzip, chunked", "chunked, chunked", ",chunked", "chunked,"]
    .concat('"chunked"', "chunked;q=1", "\vchunked", "chunked\f", "\xa0chunked", "chun\xe2\x84\xaaed", "\r\n chunked")
    .concat("chunked\r\nTransfer-Encoding: x", "chunked\r\nContent-Length: N", "chunked\r\nContent-Length: 3")
    .map((value) => `Transfer-Encoding: ${value}`),
  ...["Transfer-Encoding : chunked", "\tTransfer-Encoding: chunked", "Transfer_Encoding: chunked"],
  ...["A: b\nTransfer-Encoding: chunked", "A: b\rTransfer-Encoding: chunked", "Transfer-Encoding\0: chunked"],
];
const GOOD_SIZES = [...Array(4).fill("N\r\n"), "000N\r\n", "N;a\r\n", "N ;a=b\r\n", 'N;a="b;\\"c"\r\n'];
const BAD_SIZES = ["N\n", "N\r", "N \r\n", " N\r\n", "+N\r\n", "-N\r\n", "0xN\r\n", "N_0\r\n", "\r\nN\r\n", "N\r\r\n"]
  .concat("N;a\nb\r\n", "N;a\rb\r\n", 'N;a="\r\n"\r\n', "N;\0\r\n", ";N\r\n", "N0\r\n", "1\r\n")
  .concat("1000000000000000N\r\n", "10000000N\r\n");
const BAD_CHUNK_ENDS = ["", "\n", "\r", "\n\r", "XX", "\r\n\r\n", "X\r\n"];
const GOOD_TRAILERS = ["", "", "", "Sum: 1\r\n", "Content-Length: 9\r\nTransfer-Encoding: chunked\r\nHost: a.test\r\n"];
const BAD_ENDS = [
  "",
  "0\r\n",
  "0\n\n",
  "0\r\n\n",
  "0\r\n\r",
  "0\r\nSum\r\n\r\n",
  "0\r\nSum: 1\n\r\n",
  "0\r\n 1\r\n\r\n",
];
const ODD_BYTES = [..."\r\n\0\t\v :;,019af\x7f\x85\xff", "\r\n", ""];

/**
 * @param {string} template
 * @param {number | string} number
 * @returns {string} the template, with the number for each N that is no part of a name
 */
function fill(template, number) {
  return template.replace(/(?<![A-Z])N/g, number);
}

/**
 * @param {Random} random
 * @param {string} text
 * @param {number} most
 * @returns {string[]} up to `most` pieces, none of them empty
 */
export function cut(random, text, most) {
  const places = Array.from({ length: random.below(most) }, () => random.below(text.length + 1)).sort((a, b) => a - b);
  return [0, ...places].map((from, index) => text.slice(from, places[index])).filter((piece) => piece !== "");
}

/**
 * @param {Random} random
 * @param {string} body
 * @param {{size?: string, chunkEnd?: string, end?: string}} [flaws] for one chunk, or for what follows the last
 * @returns {string}
 */
function chunks(random, body, { size, chunkEnd, end } = {}) {
  const pieces = cut(random, body, 4);
  const flawed = random.below(pieces.length || 1);
  const framed = pieces.map((piece, index) => {
    const line = (index === flawed ? size : undefined) ?? random.pick(GOOD_SIZES);
    return fill(line, piece.length.toString(16)) + piece + ((index === flawed ? chunkEnd : undefined) ?? "\r\n");
  });
  return framed.join("") + (end ?? `${fill(random.pick(GOOD_SIZES), 0)}${random.pick(GOOD_TRAILERS)}\r\n`);
}

/**
 * @param {string} template
 * @param {string} wire
 * @param {number} [length]
 * @returns {Framed}
 */
function announce(template, wire, length = wire.length) {
  return { lines: `${fill(template, length)}\r\n`, wire };
}

/** @type {Record<string, (random: Random, body: string) => Framed>} */
export const VALID_FRAMINGS = {
  sized: (random, body) => announce(random.pick(GOOD_LENGTHS), body),
  chunked: (random, body) => announce(random.pick(GOOD_CODINGS), chunks(random, body)),
};

/** @type {Record<string, (random: Random, body: string) => Framed>} */
export const MUTATED_FRAMINGS = {
  "length field": (random, body) => announce(random.pick(BAD_LENGTHS), body),
  "coding field": (random, body) => announce(random.pick(BAD_CODINGS), chunks(random, body)),
  "chunk size": (random, body) => ({ lines: CHUNKED, wire: chunks(random, body, { size: random.pick(BAD_SIZES) }) }),
  "chunk end": (random, body) => ({
    lines: CHUNKED,
    wire: chunks(random, body, { chunkEnd: random.pick(BAD_CHUNK_ENDS) }),
  }),
  "last chunk or trailers": (random, body) => ({
    lines: CHUNKED,
    wire: chunks(random, body, { end: random.pick(BAD_ENDS) }),
  }),
  "surplus bytes": (random, body) => {
    const surplus = random.pick([1, 2, body.indexOf("\r\n\r\n") + 4, body.length]);
    return announce(GOOD_LENGTHS[0], body, Math.max(body.length - surplus, 0));
  },
  "missing bytes": (random, body) => announce(GOOD_LENGTHS[0], body, body.length + random.pick([1, 2, 30, 40_000])),
};

/**
 * Replaces, adds or removes a byte or two near either end, where the framing is.
 * @param {Random} random
 * @param {string} message
 * @returns {string}
 */
export function damage(random, message) {
  const depth = random.below(Math.min(message.length, 200));
  const at = random.oneIn(4) ? message.length - 1 - (depth % 12) : depth;
  return message.slice(0, at) + random.pick(ODD_BYTES) + message.slice(at + random.below(2));
}
