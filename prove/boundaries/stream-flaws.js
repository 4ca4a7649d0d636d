// Fields that HTTP/2 and SPDY can carry, and that would move a boundary if they were written out as HTTP/1.1.

export const BREAKS = ["\r\n", "\n", "\r", "\r\n\r\n", "\0\r\n"];
const BAD_NAMES = ["a b", "a:b", "a\0", "\xff", "", " a", "A", "content-length ", "Transfer-Encoding", ":status"];
const BAD_LENGTHS = ["+1", "-1", "1 1", "1,2", "0x1", "1.0", "", "\xa01", "18446744073709551617"];
const HOP_FIELDS = [
  ["transfer-encoding", "chunked"],
  ["connection", "content-length"],
  ["upgrade", "websocket"],
  ["keep-alive", "1"],
];

/** @type {Record<string, (random: import("../../testkit/random.js").Random, decoy: string) => [string, string]>} */
export const BAD_FIELDS = {
  "length field": (random) => ["content-length", random.pick(BAD_LENGTHS)],
  "coding field": (random) => random.pick(HOP_FIELDS),
  "field name": (random) => [random.pick([...BAD_NAMES, `a: b${random.pick(BREAKS)}transfer-encoding`]), "chunked"],
  "field value": (random, decoy) => [
    random.pick(["a", "cookie", "host"]),
    `b${random.pick(BREAKS)}${random.pick(["transfer-encoding: chunked", "content-length: 0", decoy])}`,
  ],
};

/** @type {(random: import("../../testkit/random.js").Random, decoy: string) => Record<string, string>} */
export const badTrailers = (random, decoy) =>
  random.pick([
    { sum: `1${random.pick(BREAKS)}${decoy}` },
    { "a b": "1" },
    { ":path": "/smuggled" },
    { ":status": "299" },
  ]);
