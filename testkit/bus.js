import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { freePort } from "../scripts/free-port.js";
import { temporaryDirectory } from "./files.js";
import { Program } from "./processes.js";
import { eventually } from "./waiting.js";

/** A real nats-server on loopback. */
class Bus {
  #server;
  #args;
  #clients = [];
  port = 0;

  constructor(args) {
    this.#args = args;
  }

  get url() {
    return `nats://127.0.0.1:${this.port}`;
  }

  get pid() {
    return this.#server.pid;
  }

  /** After `stop`, it comes back on the same port. */
  async start() {
    const { ensureNatsServer } = await import("../scripts/nats-server.js");
    this.port ||= await freePort();
    const args = ["--addr", "127.0.0.1", "--port", String(this.port), ...this.#args];
    this.#server = new Program(await ensureNatsServer(), args);
    await this.#server.waitForOutput(/Server is ready/);
  }

  /** Also closes the clients that `connect` made. */
  async stop() {
    await Promise.all(this.#clients.splice(0).map((client) => client.close()));
    await this.#server?.close();
  }

  /** Ends the server at once, and leaves its clients to find out. */
  kill() {
    return this.#server.close();
  }

  /** The URL by which other servers join it, if it was started with `--cluster`. */
  async routeUrl() {
    return `nats://${(await this.#server.waitForOutput(/route connections on (127\.0\.0\.1:\d+)/))[1]}`;
  }

  /** A client of the `nats` package. */
  async connect(options) {
    const { connect } = await import("nats");
    const client = await connect({ servers: this.url, reconnect: false, ...options });
    this.#clients.push(client);
    return client;
  }

  /** Sends text or bytes as they are and anything else as JSON. Returns once the server has the message. */
  async publish(subject, message) {
    const client = this.#clients[0] ?? (await this.connect());
    const isRaw = typeof message === "string" || message instanceof Uint8Array;
    client.publish(subject, Buffer.from(isRaw ? message : JSON.stringify(message)));
    await client.flush();
  }
}

/** Starts a bus that ends with the test `t`. `args` go to nats-server. */
export async function startBus(t, { args = [] } = {}) {
  const bus = new Bus(args);
  t.teardown(() => bus.stop());
  await bus.start();
  return bus;
}

/** Starts a bus with `text` as its configuration file. `reconfigure` does not wait for the server to read the next. */
export async function startConfiguredBus(t, text) {
  const file = join(temporaryDirectory(), "nats.conf");
  writeFileSync(file, text);
  const bus = await startBus(t, { args: ["-c", file] });
  function reconfigure(next) {
    writeFileSync(file, next);
    process.kill(bus.pid, "SIGHUP");
  }
  return { bus, reconfigure };
}

/** Starts a bus with JetStream. Its data outlasts `stop` and `start`, unless `wipe` is called between them. */
export async function startJetStream(t, { args = [] } = {}) {
  const store = temporaryDirectory();
  const bus = await startBus(t, { args: ["--jetstream", "--store_dir", store, ...args] });
  bus.wipe = () => rmSync(join(store, "jetstream"), { recursive: true });
  return bus;
}

/** Starts `size` servers with JetStream, and waits until they have elected its leader. */
export async function startJetStreamCluster(t, size) {
  const ports = await Promise.all(Array.from({ length: size }, freePort));
  const urls = ports.map((port) => `nats://127.0.0.1:${port}`);
  const flags = ["--cluster_name", "test", "--routes", urls.join(",")];
  const servers = await Promise.all(
    urls.map((url, index) => startJetStream(t, { args: [...flags, "--cluster", url, "--name", `nats-${index}`] })),
  );
  const client = await servers[0].connect();
  await eventually(() => client.jetstreamManager({ timeout: 500 }).catch(() => null), "JetStream's leader", 60_000);
  return servers;
}

/** Starts `size` servers, and waits until each can tell its clients of all the others. */
export async function startBusCluster(t, size) {
  const args = ["--cluster_name", "test", "--cluster", "nats://127.0.0.1:-1"];
  const seed = await startBus(t, { args });
  const joining = [...args, "--routes", await seed.routeUrl()];
  const servers = [
    seed,
    ...(await Promise.all(Array.from({ length: size - 1 }, () => startBus(t, { args: joining })))),
  ];
  for (const server of servers) {
    const client = await server.connect();
    await eventually(() => client.info.connect_urls?.length === size, "the cluster to form");
  }
  return servers;
}
