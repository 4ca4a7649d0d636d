import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import t from "tap";
import { register } from "../../testkit/http2-backends.js";
import { eachTransport, makeCertificate, MB, Payload, startDaemon, within } from "../../testkit/index.js";

const CLIENT_TIMEOUT = 500;
const UNLIMITED = { "grpc.max_receive_message_length": -1, "grpc.max_send_message_length": -1 };
const certificate = makeCertificate();
const instance = makeCertificate({ names: ["instance"] });

const method = (name, requestStream, responseStream) => ({
  path: `/test.Echo/${name}`,
  requestStream,
  responseStream,
  requestSerialize: Buffer.from,
  requestDeserialize: Buffer.from,
  responseSerialize: Buffer.from,
  responseDeserialize: Buffer.from,
});
const SERVICE = {
  unary: method("Unary", false, false),
  fail: method("Fail", false, false),
  count: method("Count", false, true),
  join: method("Join", true, false),
  chat: method("Chat", true, true),
};
const Client = grpc.makeGenericClientConstructor(SERVICE, "Echo");

function metadataOf(values) {
  const metadata = new grpc.Metadata();
  for (const [name, list] of Object.entries(values)) for (const value of [list].flat()) metadata.add(name, value);
  return metadata;
}

/** `chats` lists the server's end of each chat. */
async function startServer(t, credentials, options) {
  const server = new grpc.Server({ ...UNLIMITED, ...options });
  const chats = [];
  server.addService(SERVICE, {
    unary(call, done) {
      const [text, bytes] = ["x-text", "x-bytes-bin"].map((name) => call.metadata.get(name));
      call.sendMetadata(metadataOf({ "x-text": text }));
      done(null, call.request, metadataOf({ "x-bytes-bin": bytes }));
    },
    fail: (_call, done) => done({ code: grpc.status.NOT_FOUND, details: "né%ant", metadata: metadataOf({ why: "a" }) }),
    async count(call) {
      for (let left = Number(call.request); left > 0; left--) if (!call.write(`${left}`)) await once(call, "drain");
      call.emit("error", { code: grpc.status.ABORTED, details: "ran out", metadata: metadataOf({ why: "b" }) });
    },
    join: async (call, done) => done(null, Buffer.concat(await call.toArray())),
    chat(call) {
      chats.push(call);
      call.on("data", (message) => (`${message}` === "bye" ? call.end() : call.write(message)));
      call.on("end", () => call.end());
    },
  });
  const port = await promisify(server.bindAsync).call(server, "127.0.0.1:0", credentials);
  t.teardown(() => server.forceShutdown());
  return { host: "127.0.0.1", port, chats, server };
}

const unary = (client, name, message) => promisify(client[name]).call(client, message);
const statusOf = (call) =>
  within(new Promise((resolve) => call.on("error", () => {}).on("status", resolve)), "a status");

async function say(chat, text) {
  chat.write(text);
  return `${await within(once(chat, "data"), "an echo")}`;
}

async function testCalls(t, client, backend) {
  await t.test("a unary call, with metadata both ways", async (t) => {
    const bytes = [Buffer.of(0, 255, 13, 10), Buffer.of(1)];
    let call;
    const answer = new Promise((resolve) => {
      call = client.unary("hello", metadataOf({ "x-text": "plain", "x-bytes-bin": bytes }), (...all) => resolve(all));
    });
    const [[head], status] = await Promise.all([once(call, "metadata"), statusOf(call)]);
    t.strictSame(await answer, [null, Buffer.from("hello")]);
    t.strictSame([head.get("x-text"), status.metadata.get("x-bytes-bin")], [["plain"], bytes]);
  });

  await t.test("an error with nothing before it", async (t) => {
    const { code, details, metadata } = await unary(client, "fail", "").catch((error) => error);
    t.strictSame([code, details, metadata.get("why")], [grpc.status.NOT_FOUND, "né%ant", ["a"]]);
  });

  await t.test("a server's stream, and the error after it", async (t) => {
    const call = client.count("1000");
    const seen = [];
    const status = await statusOf(call.on("data", (message) => seen.push(Number(message))));
    t.strictSame([status.code, status.details, status.metadata.get("why")], [grpc.status.ABORTED, "ran out", ["b"]]);
    t.ok(seen.length === 1000 && seen.every((number, index) => number === 1000 - index));
  });

  await t.test("a client's stream", async (t) => {
    const words = Array.from({ length: 200 }, (_, index) => `${index},`);
    const answer = await new Promise((resolve) => {
      const call = client.join((error, joined) => resolve(error ?? `${joined}`));
      for (const word of words) call.write(word);
      call.end();
    });
    t.equal(answer, words.join(""));
  });

  await t.test("a chat that either side ends", async (t) => {
    for (const end of [(chat) => chat.end(), (chat) => chat.write("bye")]) {
      const chat = client.chat();
      for (const text of ["one", "two"]) t.equal(await say(chat, text), text);
      end(chat);
      t.equal((await statusOf(chat)).code, grpc.status.OK);
    }
  });

  await t.test("a cancellation reaches the server", async (t) => {
    const chat = client.chat().on("error", () => {});
    await say(chat, "hello");
    const cancelled = once(backend.chats.at(-1), "cancelled");
    chat.cancel();
    await t.resolves(within(cancelled, "the cancellation"));
  });

  await t.test("a deadline reaches the server, and ends the call", async (t) => {
    const deadline = Date.now() + 3_600_000;
    const chat = client.chat({ deadline });
    await say(chat, "hello");
    t.ok(Math.abs(backend.chats.at(-1).getDeadline() - deadline) < 60_000);
    chat.end();
    t.equal((await statusOf(client.chat({ deadline: Date.now() + 50 }))).code, grpc.status.DEADLINE_EXCEEDED);
  });

  await t.test("a large message", async (t) => {
    const message = new Payload().next(4.5 * MB);
    t.ok(message.equals(await unary(client, "unary", message)));
  });
}

eachTransport(t, async (t, transport) => {
  const settings = {
    backend_tls: { ca: instance.caFile },
    timeouts: { client: `${CLIENT_TIMEOUT}ms`, connect: "20s" },
  };
  const daemon = await startDaemon(t, { transport, certificate, settings });
  const insecure = grpc.ServerCredentials.createInsecure();

  function connect(host, port = daemon.port, credentials = grpc.credentials.createInsecure()) {
    const names = { "grpc.default_authority": host, "grpc.ssl_target_name_override": "localhost" };
    const plain = { "grpc.enable_http_proxy": 0, "grpc.enable_retries": 0 };
    const client = new Client(`ipv4:127.0.0.1:${port}`, credentials, { ...UNLIMITED, ...names, ...plain });
    t.teardown(() => client.close());
    return client;
  }

  async function serve(host, credentials, options, serverName) {
    const backend = await startServer(t, credentials, options);
    await register(daemon, host, { ...backend, serverName }, { protocol: "http2" });
    return backend;
  }

  const backend = await serve("plain.test", insecure);
  const client = connect("plain.test");
  const quiet = client.chat();
  await say(quiet, "before");
  const silence = delay(CLIENT_TIMEOUT * 2);

  // The calls over TLS already take each transport through every kind of stream.
  const isThorough = transport === "portable";
  if (isThorough) await t.test("in cleartext", (t) => testCalls(t, client, backend));

  await t.test("over TLS on both sides", async (t) => {
    const pair = { cert_chain: Buffer.from(instance.cert), private_key: Buffer.from(instance.key) };
    const secure = await serve("localhost", grpc.ServerCredentials.createSsl(null, [pair]), {}, "instance");
    const credentials = grpc.credentials.createSsl(Buffer.from(certificate.ca));
    await testCalls(t, connect("localhost", daemon.tlsPort, credentials), secure);
  });

  await t.test("a chat may be silent for longer than timeouts.client", async (t) => {
    await silence;
    t.equal(await say(quiet, "after"), "after");
    quiet.end();
  });

  if (isThorough)
    await t.test(
      "heavy use is no flood, and loses nothing to a server that keeps replacing its connections",
      async (t) => {
        await serve("busy.test", insecure, { "grpc.max_connection_age_ms": 100 });
        const busy = connect("busy.test");
        const caller = async () => {
          for (let turn = 0; turn < 20; turn++)
            if (`${await unary(busy, "unary", `${turn}`)}` !== `${turn}`) return false;
          return true;
        };
        t.ok((await Promise.all(Array.from({ length: 40 }, caller))).every(Boolean));
      },
    );

  await t.test("the router's own answers become statuses", async (t) => {
    await t.rejects(unary(connect("unknown.test"), "unary", ""), { code: grpc.status.UNIMPLEMENTED });
    const chat = client.chat();
    await say(chat, "hello");
    backend.server.forceShutdown();
    t.not((await statusOf(chat)).code, grpc.status.OK);
    await t.rejects(unary(client, "unary", ""), { code: grpc.status.UNAVAILABLE });
  });

  t.strictSame(
    daemon.logs.filter(({ level }) => level >= 50),
    [],
  );
  t.notMatch(daemon.stdout + daemon.stderr, "limits.control_frames");
});
