import assert from "node:assert/strict";
import { createServer } from "node:http";
import { Duplex } from "node:stream";
import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import t from "tap";
import { RequestParser } from "#lib/protocols/http1/request-parser";
import { ResponseParser } from "#lib/protocols/http1/response-parser";
import { mutated, requests, responses } from "./generated.js";
import { cutAt, parseAll } from "./helpers.js";

const SEED = 9112;

for (const [name, wires, makeParser] of [
  ["requests", requests, (limit) => new RequestParser(limit, 9)],
  ["responses", responses, (limit) => new ResponseParser(limit)],
]) {
  t.test(`${name} give the same events however they are cut`, async (t) => {
    const input = fc.tuple(fc.oneof(wires, mutated(wires)), fc.array(fc.nat()), fc.constantFrom(20, 100, 65536));
    const failures = new Set();
    const property = fc.property(input, ([wire, points, limit]) => {
      const whole = parseAll(makeParser(limit), [wire]);
      failures.add(whole.failure);
      assert.deepEqual(parseAll(makeParser(limit), cutAt(wire, points)), whole);
      assert.deepEqual(parseAll(makeParser(limit), [...wire]), whole);
    });
    fc.assert(property, { seed: SEED, numRuns: 2000 });
    t.ok(failures.has(null) && failures.size >= 6, `valid and invalid input was met: ${[...failures]}`);
  });
}

const lowerPairs = (raw) => raw.flatMap((name, index) => (index % 2 ? [] : [[name.toLowerCase(), raw[index + 1]]]));

/** The whole requests that node:http finds in the bytes. */
async function parseWithNode(wire) {
  const found = [];
  const server = createServer({ requireHostHeader: false }, (request) => {
    const message = { request, body: "" };
    found.push(message);
    request.setEncoding("latin1").on("data", (piece) => (message.body += piece));
  });
  server.on("clientError", () => {});
  const socket = new Duplex({ read() {}, write: (_bytes, _encoding, done) => done() });
  server.emit("connection", socket);
  socket.push(Buffer.from(wire, "latin1"));
  await turn();
  return found
    .filter(({ request }) => request.complete)
    .map(({ request, body }) => ({
      method: request.method,
      target: request.url,
      fields: lowerPairs(request.rawHeaders),
      body,
      trailers: lowerPairs(request.rawTrailers),
    }));
}

function parseHere(wire) {
  return parseAll(new RequestParser(65536, 256), [wire])
    .messages.filter(({ trailers }) => trailers !== null)
    .map(({ method, target, fields, body, trailers }) => ({ method, target, fields, body, trailers }));
}

t.test("valid requests read as node:http reads them", async (t) => {
  let compared = 0;
  const property = fc.asyncProperty(requests, async (wire) => {
    const ours = parseHere(wire);
    assert.notEqual(ours.length, 0);
    assert.deepEqual(ours, await parseWithNode(wire));
    compared += ours.length;
  });
  await fc.assert(property, { seed: SEED, numRuns: 1500 });
  t.ok(compared >= 1500);
});

t.test("a damaged request that both parsers accept means the same to both", async (t) => {
  let compared = 0;
  const known = ([name]) => !["host", "content-length", "transfer-encoding"].includes(name);
  const property = fc.asyncProperty(mutated(requests), async (wire) => {
    const [ours, nodes] = [parseHere(wire), await parseWithNode(wire)];
    for (let index = 0; index < Math.min(ours.length, nodes.length); index++, compared++) {
      assert.deepEqual(ours[index], { ...nodes[index], trailers: nodes[index].trailers.filter(known) });
    }
  });
  await fc.assert(property, { seed: SEED, numRuns: 4000 });
  t.ok(compared > 1000, `${compared} were compared`);
});
