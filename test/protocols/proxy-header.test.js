import { deepStrictEqual, equal, ok } from "node:assert";
import { isIP } from "node:net";
import fc from "fast-check";
import t from "tap";
import { readProxyHeader } from "#lib/protocols/proxy-header";
import { BAD_HEADERS, binaryHeader, GOOD_HEADERS } from "../../testkit/proxy-headers.js";

const RUNS = { seed: 20_130_301, numRuns: 2000 };
const REQUEST = Buffer.from("GET / HTTP/1.1\r\n\r\n");
const holds = (t, name, ...property) => t.doesNotThrow(() => fc.assert(fc.property(...property), RUNS), name);

for (const [name, [bytes, address]] of Object.entries(GOOD_HEADERS)) {
  const expected = { length: bytes.length, peer: address && { address, port: 12_345 } };
  const starts = Array.from(bytes, (_, length) => readProxyHeader(bytes.subarray(0, length)));
  const readings = [new Set(starts), readProxyHeader(bytes), readProxyHeader(Buffer.concat([bytes, REQUEST]))];
  t.strictSame(readings, [new Set(["incomplete"]), expected, expected], `version ${name}`);
}

for (const [name, bytes] of Object.entries(BAD_HEADERS)) t.equal(readProxyHeader(bytes), "invalid", name);

const group = fc.oneof(fc.constantFrom(0, 0xffff), fc.nat(0xffff));
const hex = (number) => number.toString(16).padStart(4, "0");

holds(
  t,
  "both versions spell an IPv6 client alike",
  fc.array(group, { minLength: 8, maxLength: 8 }),
  group,
  (groups, port) => {
    const { peer } = readProxyHeader(Buffer.from(`PROXY TCP6 ${groups.map(hex).join(":")} ::1 ${port} 1\r\n`));
    deepStrictEqual(
      readProxyHeader(binaryHeader(0x21, 0x21, [...groups, ...groups, port, 1].map(hex).join(""))).peer,
      peer,
    );
    equal(peer.port, port);
    ok(isIP(peer.address));
  },
);

const samples = fc.constantFrom(...Object.values(GOOD_HEADERS).map(([bytes]) => bytes));
const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from("0f:. \r\n")));
const damage = fc.array(fc.tuple(fc.nat(60), byte), { minLength: 1, maxLength: 3 });

holds(t, "a damaged header is read alike wherever it is cut", samples, damage, fc.nat(120), (sample, changes, cut) => {
  const bytes = Buffer.concat([sample, REQUEST]);
  for (const [at, value] of changes) bytes[at] = value;
  const [start, whole] = [readProxyHeader(bytes.subarray(0, cut)), readProxyHeader(bytes)];
  if (start !== "incomplete") deepStrictEqual(start, whole);
  if (typeof whole !== "string") ok(whole.length <= bytes.length && (whole.peer === null || isIP(whole.peer.address)));
});
