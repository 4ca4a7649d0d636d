// An input is the first bytes of a connection.
import assert from "node:assert/strict";
import { readProxyHeader } from "#lib/protocols/proxy-header";
import { BAD_HEADERS, GOOD_HEADERS } from "../../../testkit/proxy-headers.js";
import { cut, diceOf } from "./cutting.js";

const SIGNATURE = "\r\n\r\n\0\r\nQUIT\n";
const LONGEST_LINE = 107;

const isNumber = (text, most) => /^\d+$/.test(text) && String(Number(text)) === text && Number(text) <= most;
const ipv4 = (text) => (text.split(".").length === 4 && text.split(".").every((n) => isNumber(n, 255)) ? text : null);

/**
 * @param {string} text
 * @returns {string | null} the address as URLs spell it, or as IPv4 if it is mapped
 */
function ipv6(text) {
  if (!/^[\da-f:.]+$/i.test(text) || !URL.canParse(`http://[${text}]`)) return null;
  const address = new URL(`http://[${text}]`).hostname.slice(1, -1);
  const groups = /^::ffff:(\w+):(\w+)$/
    .exec(address)
    ?.slice(1)
    .map((group) => parseInt(group, 16));
  return groups?.flatMap((group) => [group >> 8, group & 0xff]).join(".") ?? address;
}

/**
 * @param {string} text
 * @returns {object | null} the header of version 1 that it starts with
 */
function modelText(text) {
  const length = text.indexOf("\r\n") + 2;
  const line = text.slice(0, length - 2);
  if (length < 2 || length > LONGEST_LINE || /[\r\n]/.test(line)) return null;
  const [, family, ...words] = line.split(" ");
  if (family === "UNKNOWN") return { length, peer: null };
  const read = family === "TCP4" ? ipv4 : family === "TCP6" ? ipv6 : null;
  if (!read || words.length !== 4 || !read(words[0]) || !read(words[1])) return null;
  if (!isNumber(words[2], 0xffff) || !isNumber(words[3], 0xffff)) return null;
  return { length, peer: { address: read(words[0]), port: Number(words[2]) } };
}

/**
 * @param {Buffer} bytes
 * @returns {object | null} the header of version 2 that they start with
 */
function modelBinary(bytes) {
  const length = bytes.length < 16 ? Infinity : 16 + bytes.readUInt16BE(14);
  if (bytes.length < length) return null;
  const [kind, rest] = [bytes.toString("hex", 12, 14), bytes.subarray(16, length)];
  if (kind === "2111") {
    return rest.length < 12
      ? null
      : { length, peer: { address: rest.subarray(0, 4).join("."), port: rest.readUInt16BE(8) } };
  }
  if (kind !== "2121") return /^(20..|21[0-3][0-2])$/.test(kind) ? { length, peer: null } : null;
  if (rest.length < 36) return null;
  const address = ipv6(rest.toString("hex", 0, 16).match(/..../g).join(":"));
  return { length, peer: { address, port: rest.readUInt16BE(32) } };
}

/** @param {Buffer} input */
function run(input) {
  const text = input.toString("latin1");
  const whole = readProxyHeader(input);
  const modelled = text.startsWith("PROXY ") ? modelText(text) : text.startsWith(SIGNATURE) ? modelBinary(input) : null;
  if (typeof whole === "string") assert.equal(modelled, null);
  else {
    const { length, peer } = whole;
    const address = peer && (ipv4(peer.address) ?? ipv6(peer.address));
    assert.deepEqual({ length, peer: peer && { address, port: peer.port } }, modelled);
  }
  if (whole === "incomplete") {
    assert.ok(input.length < (text[0] === "P" ? LONGEST_LINE : 16 + 0xffff), "it would wait without end");
  }

  // No verdict may change once it is given, and a header is read as soon as it is whole.
  let [read, verdict] = [0, "incomplete"];
  for (const piece of cut(text, diceOf(input))) {
    verdict = readProxyHeader(input.subarray(0, (read += piece.length)));
    if (verdict !== "incomplete") break;
    assert.ok(modelled === null || read < modelled.length, "a whole header was not read");
  }
  assert.deepEqual(verdict, whole);
}

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [...Object.values(GOOD_HEADERS).map(([bytes]) => bytes), ...Object.values(BAD_HEADERS)].map((bytes) =>
    bytes.toString("latin1"),
  ),
  words: [
    ...["PROXY ", "TCP4", "TCP6", "UNKNOWN", "\r\n", ":", "::", ".", "0", "ffff:", "::ffff:", "255", "256", "65535"],
    ...["1:2:3:4:5:6:7:8", "192.0.2.1", "%1", SIGNATURE, "\x21\x11\0\x0c", "\x21\x21\0\x24", "\0\0\0\0", "\xff\xff"],
  ],
  separator: " ",
  longest: 1200,
};
