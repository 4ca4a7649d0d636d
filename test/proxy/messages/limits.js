// What the table of limits (test/system/limit-table.test.js) does not show.
import t from "tap";
import { casesFrom, CUT_SHORT, formatHead, KB, PROTOCOL_DOWNSTREAMS, runCases } from "../../../testkit/index.js";

const CHUNKED = { "Transfer-Encoding": "chunked" };

/** A head of exactly `size` bytes, its blank line included. `make` builds it from one more field. */
function padded(size, make) {
  return make({ Pad: "p".repeat(size - make({ Pad: "" }).length) });
}

function numberedFields(count) {
  return Object.fromEntries(Array.from({ length: count }, (_, index) => [`F${index}`, "1"]));
}

function assertLimit(t, { status, fields }, expectedStatus, setting) {
  t.same([status, fields.get("router2g-limit")], [expectedStatus, setting]);
}

async function assertRefused(t, stage, text, status, setting) {
  const backend = await stage.backend();
  const client = await stage.raw(text);
  const response = await client.readMessage();
  assertLimit(t, response, status, setting);
  if (status === 431) t.equal(response.fields.get("x-cf-routererror"), "max-request-size-exceeded");
  t.equal(await client.readToEnd(), "");
  t.equal(backend.connections.length, 0);
}

function casesFor(limits) {
  const requestHead = (stage, size) => padded(size, (pad) => stage.head("GET / HTTP/1.1", pad));
  const responseHead = (size) => padded(size, (pad) => formatHead("HTTP/1.1 200 OK", { "Content-Length": 0, ...pad }));

  const everyDownstream = {
    async "a 200 KB request head gets 431"(t, stage) {
      await stage.app();
      assertLimit(t, await stage.fetch({ fields: { Cookie: "c".repeat(200 * KB) } }), 431, "limits.request_head");
      t.equal((await stage.fetch()).status, 200);
    },

    ...casesFrom(
      "502 for a response head",
      {
        "of 200 KB": responseHead(200 * KB),
        "that never ends": responseHead(limits.response_head + 100).trimEnd(),
      },
      async (t, stage, head) => {
        const { call, peer } = await stage.begin();
        peer.write(head);
        assertLimit(t, await call.response(), 502, "limits.response_head");
        t.ok(await peer.ended());
      },
    ),

    async "a body in the same write does not count as head"(t, stage) {
      const body = "b".repeat(200 * KB);
      const { call, peer, received } = await stage.begin({ method: "PUT", body });
      peer.respond(200, {}, await peer.body(received).rest());
      t.ok((await call.response()).body === body);
    },

    async "a response's endless trailers fail it"(t, stage) {
      const { call, peer } = await stage.begin();
      peer.write(formatHead("HTTP/1.1 200 OK", CHUNKED));
      await call.head();
      peer.write(`0\r\nBig: ${"t".repeat(200 * KB)}`);
      await t.rejects(call.body.rest(), CUT_SHORT);
    },
  };

  const http1 = {
    async "a request head at the limit passes, each time on one connection"(t, stage) {
      await stage.app();
      const client = await stage.raw(requestHead(stage, limits.request_head).repeat(3));
      for (let turn = 0; turn < 3; turn++) t.equal((await client.readMessage()).status, 200);
    },

    "431 for a request head that never ends": (t, stage) =>
      assertRefused(t, stage, requestHead(stage, limits.request_head + 100).trimEnd(), 431, "limits.request_head"),

    async "a target that only just fits passes"(t, stage) {
      const target = "/".padEnd(limits.request_head - stage.head("GET  HTTP/1.1").length, "t");
      t.ok((await stage.beginRaw(stage.head(`GET ${target} HTTP/1.1`))).received.target === target);
    },

    async "as many fields as the limit pass"(t, stage) {
      const { received } = await stage.begin({ fields: numberedFields(limits.request_fields - 1) });
      t.equal(received.fields.pairs.filter(([name]) => /^F\d/.test(name)).length, limits.request_fields - 1);
    },

    "431 for one field more": (t, stage) =>
      assertRefused(
        t,
        stage,
        stage.head("GET / HTTP/1.1", numberedFields(limits.request_fields)),
        431,
        "limits.request_fields",
      ),

    async "endless empty lines are not read for good"(t, stage) {
      const client = await stage.raw("\r\n".repeat(100 * KB));
      assertLimit(t, await client.readMessage(), 431, "limits.request_head");
    },

    ...casesFrom(
      "a request is refused for endless",
      { trailers: "0\r\nBig: ", "chunk extensions": "1;big=" },
      async (t, stage, start) => {
        const { client, peer, received } = await stage.beginRaw(stage.head("PUT / HTTP/1.1", CHUNKED));
        client.write(start, "x".repeat(200 * KB));
        t.match(await client.readToEnd(), /^HTTP\/1.1 (400|431) /);
        await t.rejects(peer.body(received).rest(), CUT_SHORT);
      },
    ),
  };

  return { everyDownstream, http1 };
}

t.test("the default limits", async (t) => {
  runCases(t, casesFor({ request_head: 64 * KB, request_fields: 256, response_head: 64 * KB }));
});

t.test("limits from the settings", async (t) => {
  const limits = { request_head: 3000, request_fields: 20, response_head: 100_000 };
  runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, settings: { limits }, ...casesFor(limits) });
});
