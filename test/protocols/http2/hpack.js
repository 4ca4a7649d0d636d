import hpack from "hpack.js";
import t from "tap";
import { HpackDecoder } from "#lib/protocols/http2/hpack-decoder";
import { HpackEncoder, longestBlock } from "#lib/protocols/http2/hpack-encoder";
import { decodeHuffman } from "#lib/protocols/http2/huffman";
import { ErrorCode } from "#lib/protocols/streams/errors";
import { linesOf } from "../../../testkit/engine.js";
import { hpackInteger } from "../../../testkit/http2-frames.js";

/** Returns each field as `name: value`. */
function decode(decoder, block) {
  const fields = [];
  const add = ({ name, text }) => fields.push(text.endsWith("\r\n") ? text.slice(0, -2) : `${name.text}: ${text}`);
  decoder.decode(block, 0, block.length, { add });
  return fields;
}

function encode(encoder, pairs) {
  const lines = linesOf(pairs);
  const block = Buffer.alloc(longestBlock(lines.length));
  return block.subarray(0, encoder.encode(lines, block, 0));
}

const hex = (text) => Buffer.from(text.replaceAll(/\s/g, ""), "hex");

const GET = [":method: GET", ":scheme: http", ":path: /", ":authority: www.example.com"];
const REQUESTS = [
  GET,
  [...GET, "cache-control: no-cache"],
  [":method: GET", ":scheme: https", ":path: /index.html", ":authority: www.example.com", "custom-key: custom-value"],
];
const response = (status, second) => [
  `:status: ${status}`,
  "cache-control: private",
  `date: Mon, 21 Oct 2013 20:13:${second} GMT`,
  "location: https://www.example.com",
];
const COOKIE = "set-cookie: foo=ASDJKHQKBZXOQWEOPIUAXQWEOIU; max-age=3600; version=1";
const RESPONSES = [response(302, 21), response(307, 21), [...response(200, 22), "content-encoding: gzip", COOKIE]];
/** The responses are for a table of 256 bytes. */
const SMALL_TABLE = "3fe101";

/** Each has its blocks, their fields, and the names in the table after the last, newest first. */
const EXAMPLES = {
  "C.2": [
    [
      "400a637573746f6d2d6b65790d637573746f6d2d686561646572",
      "040c2f73616d706c652f70617468",
      "100870617373776f726406736563726574",
      "82",
    ],
    [["custom-key: custom-header"], [":path: /sample/path"], ["password: secret"], [":method: GET"]],
    ["custom-key"],
  ],
  "C.3": [
    [
      "828684410f7777772e6578616d706c652e636f6d",
      "828684be58086e6f2d6361636865",
      "828785bf400a637573746f6d2d6b65790c637573746f6d2d76616c7565",
    ],
    REQUESTS,
    ["custom-key", "cache-control", ":authority"],
  ],
  "C.4": [
    [
      "828684418cf1e3c2e5f23a6ba0ab90f4ff",
      "828684be5886a8eb10649cbf",
      "828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf",
    ],
    REQUESTS,
    ["custom-key", "cache-control", ":authority"],
  ],
  "C.5": [
    [
      `${SMALL_TABLE} 4803333032580770726976617465611d4d6f6e2c203231204f637420323031332032303a31333a323120474d54
       6e1768747470733a2f2f7777772e6578616d706c652e636f6d`,
      "4803333037c1c0bf",
      `88c1611d4d6f6e2c203231204f637420323031332032303a31333a323220474d54c05a04677a69707738666f6f3d4153444a4b48514b
       425a584f5157454f50495541585157454f49553b206d61782d6167653d333630303b2076657273696f6e3d31`,
    ],
    RESPONSES,
    ["set-cookie", "content-encoding", "date"],
  ],
  "C.6": [
    [
      `${SMALL_TABLE} 488264025885aec3771a4b6196d07abe941054d444a8200595040b8166e082a62d1bff6e919d29ad171863c78f0b97
       c8e9ae82ae43d3`,
      "4883640effc1c0bf",
      `88c16196d07abe941054d444a8200595040b8166e084a62d1bffc05a839bd9ab77ad94e7821dd7f2e6c7b335dfdfcd5b3960d5af2708
       7f3672c1ab270fb5291f9587316065c003ed4ee5b1063d5007`,
    ],
    RESPONSES,
    ["set-cookie", "content-encoding", "date"],
  ],
};

t.test("the examples of RFC 7541 Appendix C", async (t) => {
  for (const [section, [blocks, fields, table]] of Object.entries(EXAMPLES)) {
    const decoder = new HpackDecoder();
    const entry = (place) => decode(decoder, hpackInteger(62 + place, 7, 0x80))[0].split(": ")[0];
    t.strictSame([blocks.map((block) => decode(decoder, hex(block))), [...table.keys()].map(entry)], [fields, table]);
    t.throws(() => entry(table.length), /not in the table/, `${section} leaves no more in the table`);
  }
});

t.test("the static table is that of hpack.js", async (t) => {
  const indexes = Buffer.from(Array.from({ length: 61 }, (_, place) => 0x81 + place));
  const fields = hpack["static-table"].table.map(({ name, value }) => `${name}: ${value}`);
  t.strictSame(decode(new HpackDecoder(), indexes), fields);
});

t.test("every byte is decoded from Huffman's code, at every offset in a byte", async (t) => {
  const wrong = [];
  for (let byte = 0; byte < 256; byte++) {
    for (let before = 0; before < 8; before++) {
      // The code of "0" has five bits.
      const plain = [...Array(before).fill(0x30), byte];
      const bits = plain.map((one) => hpack.huffman.encode[one]).map(([n, code]) => code.toString(2).padStart(n, "0"));
      const code = Buffer.from(
        bits
          .join("")
          .match(/.{1,8}/g)
          .map((eight) => parseInt(eight.padEnd(8, "1"), 2)),
      );
      const target = Buffer.alloc(16);
      const length = decodeHuffman(code, 0, code.length, target);
      if (length !== plain.length || !target.subarray(0, length).equals(Buffer.from(plain))) wrong.push(plain);
    }
  }
  t.strictSame(wrong, []);
});

t.test("what is not HPACK is a COMPRESSION_ERROR", async (t) => {
  const blocks = {
    "index 0": "80",
    "an index past the table": "be",
    "a name past the table": "7e00",
    "an integer that does not end": "ff80",
    "an integer of 35 bits": "ffffffffff7f",
    "a name with no value": "000161",
    "a string past the block": "04052f",
    "EOS in a string": "0484ffffffff",
    "a whole byte of padding": "04821fff",
    "padding of zeros": "048118",
    "a table larger than allowed": "3fe21f",
    "a table size after a field": "8220",
    "an entry that a smaller table has dropped": "3f02 4001610162 be",
  };
  for (const [name, block] of Object.entries(blocks)) {
    t.throws(() => decode(new HpackDecoder(), hex(block)), { code: ErrorCode.COMPRESSION_ERROR }, name);
  }
});

t.test("a field that repeats costs a client one byte, unless it is a secret", async (t) => {
  const encoder = new HpackEncoder(true);
  const twice = (pair) => [encode(encoder, [pair]), encode(encoder, [pair])];
  t.equal(twice(["X-Served-By", "an app"])[1].length, 1);
  for (const name of ["Set-Cookie", "Cookie", "Authorization", "Proxy-Authorization"]) {
    const [first, second] = twice([name, "secret"]);
    t.strictSame([first[0] >> 4, second], [1, first], `${name} is marked as never to be indexed`);
  }
});

t.test("a block for an app does not depend on other clients' blocks", async (t) => {
  const encoder = new HpackEncoder(false);
  t.strictSame(encode(encoder, [["x-token", "secret"]]), encode(encoder, [["x-token", "secret"]]));
});
