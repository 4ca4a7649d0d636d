import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";
import { buffer } from "node:stream/consumers";
import t from "tap";
import { Testbed } from "../../../bench/harness/testbed.js";

/** Gives `use` a load generator that is aimed at a `node:http2` server, which answers each stream by `onStream`. */
function againstServer(onStream, plan, use) {
  const measure = async (testbed) => {
    const { cert, key } = testbed.certificate;
    const server = createSecureServer({ cert: readFileSync(cert), key: readFileSync(key) }).unref();
    server.on("stream", (stream, ...rest) =>
      onStream(
        stream.on("error", () => {}),
        ...rest,
      ),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    const site = { host: "localhost", tlsAddresses: [`127.0.0.1:${server.address().port}`], isProxied: false };
    const whole = { tls: true, protocol: "h2", path: "/small", bytes: 0, connections: 1, streams: 1, ...plan };
    return use(testbed.startLoad({ site }, whole)).finally(() => server.close());
  };
  return Testbed.use(measure, { backends: 0 });
}

const runOnce = (load) => load.run("once");

function answer(stream, body, trailers) {
  stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: trailers !== undefined });
  stream.on("wantTrailers", () => stream.sendTrailers(trailers)).end(body);
}

t.test("a plain request has 5 fields", async (t) => {
  let names;
  const note = (stream, fields) => {
    names = Object.keys(fields).sort();
    answer(stream);
  };
  t.hasStrict(await againstServer(note, { workload: "get" }, runOnce), { operations: 1 });
  t.strictSame(names, [":authority", ":method", ":path", ":scheme", "user-agent"]);
});

t.test("a browser's has 17, with its cookie in pieces, and all but its path come to be indexed", async (t) => {
  const seen = [];
  const note = (stream, fields, flags, raw) => {
    const pieces = raw.filter((name) => name === "cookie").length;
    seen.push({ fields, pieces, table: stream.session.state.inflateDynamicTableSize });
    answer(stream);
  };
  t.hasStrict(await againstServer(note, { workload: "browse" }, (load) => load.run("times 12")), { operations: 12 });
  t.strictSame(new Set(seen.map(({ fields, pieces }) => `${Object.keys(fields).length} ${pieces}`)), new Set(["17 6"]));
  t.equal(new Set(seen.map(({ fields }) => fields[":path"])).size, 12);
  t.match(seen[11].fields, { cookie: /^_ga=.*; theme=dark$/, "user-agent": /Chrome/ });
  t.strictSame({ ...seen[11].fields, ":path": "" }, { ...seen[3].fields, ":path": "" });
  t.equal(seen[11].table, seen[3].table, "the table has stopped growing");
  t.ok(seen[11].table > 1500 && seen[11].table < 2048, `it holds ${seen[11].table} B`);
});

t.test("a gRPC call counts only with its message and a status of 0", async (t) => {
  const replies = [
    (message) => [message, { "grpc-status": "0" }],
    (message) => [message, { "grpc-status": "13" }],
    (message) => [message],
    (message) => [message.subarray(0, -1), { "grpc-status": "0" }],
  ];
  const reply = async (stream) =>
    answer(stream, ...replies.shift()(await buffer(stream.iterator({ destroyOnReturn: false }))));
  const burst = await againstServer(reply, { workload: "grpc", bytes: 64 }, (load) => load.run("times 4"));
  t.equal(burst.operations, 1);
  t.strictSame(burst.errors, {
    "a gRPC message has the wrong length": 1,
    "the trailers have no grpc-status of 0": 2,
  });
});

t.test("a short reply is an error, and so is one that cannot stall", async (t) => {
  const errorsOf = async (workload) =>
    (await againstServer((stream) => answer(stream), { workload, bytes: 1 << 20 }, runOnce)).errors;
  t.strictSame(await errorsOf("get"), { "a body has the wrong length": 1 });
  t.strictSame(await errorsOf("stall"), { "a body ended before it could stall": 1 });
});

t.test("an upload over a long link waits a round trip for each window", async (t) => {
  let received = 0;
  const take = (stream) => stream.on("data", ({ length }) => (received += length)).on("end", () => answer(stream));
  const burst = await againstServer(take, { workload: "post", bytes: 3 * 65_535, roundTripMs: 50 }, async (load) => {
    await load.run("connect");
    t.equal(received, 0);
    return load.run("once");
  });
  t.strictSame([burst.operations, received], [1, 3 * 65_535]);
  t.ok(burst.seconds >= 0.15);
});
