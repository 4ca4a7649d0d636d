// An input is the first bytes on the TLS port, as the portable transport reads them, and as a worker does during an order.
import assert from "node:assert/strict";
import { PassThrough } from "node:stream";
import { buffer } from "node:stream/consumers";
import { readClientHello } from "#lib/protocols/client-hello";
import { namesServer, peekRecord } from "#lib/transport/portable/client-hello";
import { cut, diceOf } from "./cutting.js";

const LONGEST_RECORD = 16_384;

/**
 * RFC 8446 §4.1.2, read from the front.
 * @param {Buffer} record
 * @returns {number[]} the types of the extensions whose heads are in it
 */
function extensionsIn(record) {
  const rest = [...record];
  const take = (count) => rest.splice(0, count).reduce((value, byte) => value * 256 + byte, 0);
  take(5 + 4 + 2 + 32);
  for (const width of [1, 2, 1]) take(take(width));
  take(2);
  const types = [];
  while (rest.length >= 4) {
    types.push(take(2));
    take(take(2));
  }
  return types;
}

/** @param {Buffer} input */
async function run(input) {
  const early = readClientHello(input.subarray(0, input.length >> 1));
  const whole = readClientHello(input);
  if (early !== "incomplete" && whole !== "unreadable") assert.deepEqual(whole, early, "later bytes changed the hello");

  const socket = new PassThrough();
  const peeking = peekRecord(socket).catch(() => null);
  for (const piece of cut(input.toString("latin1"), diceOf(input))) socket.write(piece, "latin1");
  const length = input.length < 5 ? Infinity : 5 + Math.min(input[3] * 256 + input[4], LONGEST_RECORD);
  if (input.length < length) socket.end();
  const record = await peeking;
  assert.deepEqual(record, input.length < length ? null : input.subarray(0, length));
  if (record === null) return;
  assert.equal(namesServer(record), extensionsIn(record).includes(0));
  assert.deepEqual(await buffer(socket.end()), input, "OpenSSL would not get all that the client sent");
}

const vector = (width, text) => String.fromCharCode(...[0, text.length >> 8, text.length & 0xff].slice(-width)) + text;

function hello(...extensions) {
  const choices = vector(1, "s".repeat(32)) + vector(2, "\x13\x01") + vector(1, "\0");
  return `\x16\x03\x01${vector(2, `\x01${vector(3, `\x03\x03${"r".repeat(32)}${choices}${vector(2, extensions.join(""))}`)}`)}`;
}

const NAME = `\0\0${vector(2, vector(2, `\0${vector(2, "a.test")}`))}`;
const VERSIONS = `\0\x2b${vector(2, vector(1, "\x03\x04"))}`;

/** @type {import("../parts.js").Target} */
export const target = {
  run,
  seeds: [hello(VERSIONS, NAME), `${hello(VERSIONS)}more`, hello(), hello(NAME).slice(0, 50), "\x16\x03\x01\0\x01\x01"],
  words: [NAME, VERSIONS, "\0\0", "\0\0\0\0", "\xff\xff", "\x40\x01"],
  separator: "\0",
  longest: 20_000,
};
