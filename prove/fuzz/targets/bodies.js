// Holds what the router sent on one side against what it had read on the other.
import assert from "node:assert/strict";
import { hasContent } from "#lib/protocols/http/message";
import { Model } from "./http-model.js";

/** @typedef {import("./stream-judge.js").StreamJudge} StreamJudge */
/** @typedef {{id: number, exchange: import("#lib/proxy/exchange").Exchange}} Forwarded `id` is the client's stream */

export const CLIENT_ADDRESS = "192.0.2.2";
const NO_LIMITS = { head: Infinity, fields: Infinity };

export const requestsIn = (wire) => new Model(wire, NO_LIMITS).requests();

/**
 * @param {{body: string, hasEnded: boolean}} sent
 * @param {StreamJudge} source
 * @param {number} id
 */
function assertPassedOn(sent, source, id) {
  const { body, hasEnded } = source.streams.get(id).fromPeer;
  const known = source.unfinished > 0 ? sent.body.slice(0, body.length) : sent.body;
  assert.ok(body.startsWith(known), "a body has bytes that were not sent for it");
  assert.ok(!sent.hasEnded || (hasEnded && sent.body === body), "a body that was cut is ended cleanly");
}

/**
 * All that an HTTP/1.1 backend is sent is valid requests, each with the head that the router made for it.
 * @param {string} wire
 * @param {StreamJudge} client
 * @param {Map<string, Forwarded>} forwarded by request id
 */
export function judgeHttp1Backend(wire, client, forwarded) {
  const model = new Model(wire, NO_LIMITS);
  for (const { fields, body, trailers } of model.requests()) {
    const valuesOf = (wanted) => fields.filter(([name]) => name === wanted).map(([, value]) => value);
    assert.deepEqual(valuesOf("x-forwarded-for"), [CLIENT_ADDRESS]);
    // Once the stated bytes have gone, a request is whole, whatever its stream does next.
    const hasEnded = trailers !== null && valuesOf("transfer-encoding").length > 0;
    assertPassedOn({ body, hasEnded }, client, forwarded.get(`${valuesOf("x-vcap-request-id")}`).id);
  }
  assert.equal(model.at, wire.length, "a backend was sent what is no request");
}

/**
 * @param {StreamJudge[]} backends
 * @param {StreamJudge} client
 * @param {Map<string, Forwarded>} forwarded
 */
export function judgeHttp2Backends(backends, client, forwarded) {
  const attempts = new Map();
  for (const backend of backends) {
    for (const [id, { fromRouter }] of backend.streams) {
      const { fields, body, hasEnded } = fromRouter;
      // Its link failed before its head had left.
      if (fields === null) continue;
      const one = forwarded.get(fields.get("x-vcap-request-id"));
      assert.equal(fields.get("x-forwarded-for"), CLIENT_ADDRESS);
      assert.ok(!hasEnded || body.length === Number(fields.get("content-length") ?? body.length), "a body is short");
      if (hasContent(one.exchange.request)) assertPassedOn(fromRouter, client, one.id);
      else assert.equal(body, "");
      attempts.set(one, [...(attempts.get(one) ?? []), { backend, id }]);
    }
  }
  for (const [{ id, exchange }, tried] of attempts) {
    const response = client.streams.get(id).fromRouter;
    if (response.fields === null || exchange.attempts.answeredAt < 0) continue;
    // An attempt that is given up has had no response, and so has nothing to pass on.
    const answered = tried.filter(({ backend, id }) => backend.streams.get(id).hasPeerHead);
    assert.ok(answered.length > 0, "a response came from no backend");
    if (!mayHaveBody(exchange.request, response)) assert.equal(response.body, "");
    else if (answered.length === 1) assertPassedOn(response, answered[0].backend, answered[0].id);
  }
}

function mayHaveBody({ method }, { fields }) {
  return method !== "HEAD" && !/^(204|304)/.test(fields.get(":status"));
}

/**
 * @param {StreamJudge} client
 * @param {Map<string, Forwarded>} forwarded
 */
export function judgeResponses(client, forwarded) {
  for (const [requestId, { id, exchange }] of forwarded) {
    const { fields, body, hasEnded } = client.streams.get(id).fromRouter;
    if (fields === null) continue;
    assert.equal(fields.get("x-for-request") ?? requestId, requestId, "a stream got another's response");
    if (!hasEnded || !mayHaveBody(exchange.request, { fields })) continue;
    const length = Number(fields.get("content-length") ?? body.length);
    assert.ok(body.length === length && !fields.has("x-is-cut"), "a response that was cut is ended cleanly");
  }
}
