// The router runs on the settings that docs/protocols.md shows. Only the apps' ports are replaced.
import dns from "node:dns";
import { on, once } from "node:events";
import { createServer } from "node:http";
import { EventSource } from "eventsource";
import { buildSchema } from "graphql";
import { createClient } from "graphql-ws";
import { useServer } from "graphql-ws/use/ws";
import { Server } from "socket.io";
import { connect } from "socket.io-client";
import t from "tap";
import WebSocket, { WebSocketServer } from "ws";
import { parse } from "yaml";
import { eventually, spawnCommand, startDaemon, within } from "../../testkit/index.js";
import { codeBlocks, readPage, sectionOf } from "../../testkit/manual.js";
import { reloadWith } from "../../testkit/reloading.js";

const daemon = await startDaemon(t);
const page = readPage("docs/protocols.md");

const { lookup } = dns;
dns.lookup = (_name, ...rest) => lookup("127.0.0.1", ...rest);

async function listen(t, handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.teardown(() => server.close().closeAllConnections());
  return server;
}

/** `servers` stand in for the ports that the page names. */
function configure(yaml, servers = {}) {
  const text = yaml.replace(/(?<=127\.0\.0\.1:)\d+/g, (port) => servers[port].address().port);
  return reloadWith(daemon, parse(text));
}

async function startChat(t, name) {
  const server = await listen(t);
  const io = new Server(server, { cookie: true });
  io.on("connection", (socket) => socket.on("who", (text, answer) => answer(name, text)));
  return server;
}

/** Asks who serves it while it polls, and again after its upgrade. */
async function chat(url) {
  const socket = connect(url, { withCredentials: true, forceNew: true, reconnection: false });
  const ask = (text) => new Promise((resolve) => socket.emit("who", text, (...answer) => resolve(answer)));
  const { engine } = socket.io;
  const failed = new Promise((_resolve, reject) => engine.on("error", reject).on("upgradeError", reject));
  const upgraded = once(engine, "upgrade");
  const talk = async () => {
    const transports = [engine.transport.name];
    const [first] = await ask("early");
    await upgraded;
    transports.push(engine.transport.name);
    const [second, echo] = await ask(Buffer.from([0, 255]));
    return { transports, instances: [first, second], echo: [...echo] };
  };
  try {
    return await within(Promise.race([talk(), failed]), "a chat");
  } finally {
    socket.close();
  }
}

async function chatsStick(t, url) {
  const chats = await Promise.all(Array.from({ length: 8 }, () => chat(url)));
  for (const { instances, ...rest } of chats) {
    t.strictSame(rest, { transports: ["polling", "websocket"], echo: [0, 255] });
    t.equal(instances[0], instances[1]);
  }
  t.strictSame(new Set(chats.map(({ instances }) => instances[0])), new Set(["a", "b"]), "both instances serve");
}

async function startApi(t, name) {
  const server = await listen(t);
  const schema = buildSchema("type Query { instance: String } type Subscription { count(to: Int!): Int }");
  async function* count({ to }) {
    for (let at = 1; at <= to; at++) yield { count: at };
  }
  const roots = { query: { instance: () => name }, subscription: { count } };
  const onConnect = ({ connectionParams }) => connectionParams?.token === "good";
  useServer({ schema, roots, onConnect }, new WebSocketServer({ server, path: "/graphql" }));
  return server;
}

async function results(url, token, query) {
  const client = createClient({ url, webSocketImpl: WebSocket, retryAttempts: 0, connectionParams: { token } });
  const all = [];
  for await (const { data } of client.iterate({ query })) all.push(...Object.values(data));
  return all;
}

const socketIo = sectionOf(page, "Socket.IO");
const [byAddress, withIds] = codeBlocks(socketIo, "yaml");

t.test("Socket.IO, over static routes", async (t) => {
  const servers = { 3001: await startChat(t, "a"), 3002: await startChat(t, "b") };
  await configure(byAddress, servers);
  await chatsStick(t, `http://chat.example.com:${daemon.port}`);
  const targets = Object.values(servers).map((server) => `127.0.0.1:${server.address().port}`);
  await daemon.addRoute("added.example.com", ...targets);
  await chatsStick(t, `http://added.example.com:${daemon.port}`);
});

t.test("Socket.IO, over instances that register", async (t) => {
  const servers = { 3001: await startChat(t, "a"), 3002: await startChat(t, "b") };
  await configure(withIds);
  for (const [, uri, port] of socketIo.matchAll(/^router2g register (\S+) --port (\d+)/gm)) {
    const flags = ["--port", servers[port].address().port, "--state-dir", daemon.stateDir];
    const command = spawnCommand(["register", uri, ...flags]);
    t.teardown(() => command.close());
  }
  const table = async () => (await fetch(`http://127.0.0.1:${daemon.statusPort}/routes`)).json();
  await eventually(async () => (await table())["chat.example.com"]?.length === 2, "both instances");
  // It returns once the worker has every change before it too.
  await daemon.addRoute("last.example.com", `127.0.0.1:${servers[3001].address().port}`);
  await chatsStick(t, `http://chat.example.com:${daemon.port}`);
});

t.test("graphql-ws", async (t) => {
  const servers = { 4001: await startApi(t, "a"), 4002: await startApi(t, "b") };
  await configure(codeBlocks(sectionOf(page, "graphql-ws"), "yaml")[0], servers);
  const url = `ws://api.example.com:${daemon.port}/graphql`;
  const instances = [...(await results(url, "good", "{ instance }")), ...(await results(url, "good", "{ instance }"))];
  t.strictSame(instances.sort(), ["a", "b"]);
  t.strictSame(await results(url, "good", "subscription { count(to: 3) }"), [1, 2, 3]);
  t.equal(await results(url, "bad", "{ instance }").catch(({ code }) => code), 4403, "the app's close code arrives");
});

t.test("server-sent events", async (t) => {
  const server = await listen(t, (_request, response) => {
    response.writeHead(200, { "Content-Type": "text/event-stream" }).write("retry: 1\n\n");
  });
  const [yaml] = codeBlocks(sectionOf(page, "Server-sent events"), "yaml");
  await configure(yaml, { 5001: server });
  const requests = on(server, "request");
  const source = new EventSource(`http://feed.example.com:${daemon.port}/events`);
  t.teardown(() => source.close());
  const messages = on(source, "message");
  const next = async (events) => (await within(events.next(), "an event")).value;

  const [, stream] = await next(requests);
  for (const id of ["1", "2"]) {
    stream.write(`id: ${id}\ndata: é${id}\n\n`);
    const [{ data, lastEventId }] = await next(messages);
    t.strictSame([data, lastEventId], [`é${id}`, id], "an event arrives before the next is written");
  }
  stream.destroy();
  const [again, resumed] = await next(requests);
  t.equal(again.headers["last-event-id"], "2", "a stream that is cut resumes");
  resumed.write("data: more\n\n");
  t.equal((await next(messages))[0].data, "more");
  source.close();
  await t.resolves(within(once(resumed, "close"), "the stream's end"), "the app hears that the client has left");
});
