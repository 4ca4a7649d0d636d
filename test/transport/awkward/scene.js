import { once } from "node:events";
import net from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import tls from "node:tls";
import { Side } from "./side.js";

const FLOOD_STEP = 512 * 1024;
/** Each scene sends one letter, so that a byte of another's shows. */
const LETTERS = [..."ABCDEFG"].map((letter) => Buffer.alloc(FLOOD_STEP, letter));

/** A client and a backend, and the steps that bring their links to some moment. */
export class Scene {
  client = new Side(this, "client");
  backend = new Side(this, "backend");
  complaints = [];
  /** Whoever hears an end now closes. */
  isEnding = false;
  /** Whether the router may write frames of its own. */
  isDismissed = false;
  isJoined = false;
  #server = null;

  /** `secure` says, for each side, whether it has TLS. */
  constructor(stage, number, secure) {
    Object.assign(this, { stage, secure, transport: stage.transport, group: number % 1000 });
    this.letters = LETTERS[number % LETTERS.length];
    this.sides = [this.client, this.backend];
  }

  complain(text) {
    this.complaints.push(text);
  }

  checkBytes(bytes, reader) {
    if (!this.isDismissed && !bytes.equals(this.letters.subarray(0, bytes.length))) {
      this.complain(`${reader} got bytes that nobody sent it`);
    }
  }

  other(side) {
    return side === this.client ? this.backend : this.client;
  }

  write(side, length) {
    side.call("write", this.letters, 0, length);
  }

  send(side, length) {
    if (side.stream?.writable) side.stream.write(this.letters.subarray(0, length));
  }

  /** Resolves once `hook` has run inside the listener's callback. */
  accept(hook, port = this.stage.port) {
    const { client, stage } = this;
    stage.onAccept = (link) => {
      Object.assign(client, { link, isSecuring: this.secure.client });
      link.handler = client;
      client.note("accept");
    };
    const options = { port, host: "127.0.0.1", allowHalfOpen: true, noDelay: true };
    const tcp = net.connect(options);
    const overTls = { socket: tcp, secureContext: stage.clientContext, servername: "localhost" };
    client.setPeer(tcp, this.secure.client ? tls.connect(overTls) : tcp);
    return client.inside("accept", hook);
  }

  /** `hook` runs as the backend accepts, and `dial` returns as soon as the transport's own call has. */
  async prepareDial(hook) {
    const { backend, stage } = this;
    this.#server = net.createServer({ allowHalfOpen: true, noDelay: true }, (tcp) => {
      const overTls = { isServer: true, secureContext: stage.serverContext };
      backend.setPeer(tcp, this.secure.backend ? new tls.TLSSocket(tcp, overTls) : tcp);
      if (this.isEnding) backend.dropPeer();
      else hook?.();
    });
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
  }

  dial(address = "127.0.0.1", port = this.#server.address().port) {
    const target = this.secure.backend ? { name: "localhost", offersHttp2: false } : null;
    this.backend.link = this.transport.connect(address, port, this.backend, target);
  }

  /** Afterwards the link has carried a byte each way. */
  async open(side) {
    if (side === this.client) {
      await this.accept();
    } else {
      await this.prepareDial();
      this.dial();
      await side.inside("onConnect");
    }
    this.stage.commandStaleLinks();
    if (side === this.backend) this.write(side, 1);
    await side.until(() => side.stream, "a peer");
    this.send(side, 1);
    await side.inside("onData");
    if (side === this.client) this.write(side, 1);
    await side.until(() => side.bytesToPeer === 1, "the first byte");
  }

  openBoth() {
    return Promise.all(this.sides.map((side) => this.open(side)));
  }

  /** Resolves once `hook` has run inside `onData`. */
  onData(side, hook) {
    this.send(side, 100);
    return side.inside("onData", hook);
  }

  /** Writes to a peer that reads nothing, until `hook` has run inside `onBlocked`. */
  async block(side, hook) {
    side.stream.pause();
    let isWaiting = true;
    const blocked = side.inside("onBlocked", hook).finally(() => (isWaiting = false));
    for (; isWaiting && !side.isReleased; await nextTurn()) this.write(side, FLOOD_STEP);
    await blocked;
  }

  /** Relays `count` bytes, of which the source's peer sends `sent`. */
  relay(source, count, sent, hook) {
    return this.onData(source, () => {
      source.call("relay", this.other(source).link, count);
      this.send(source, sent);
      hook?.();
    });
  }

  join() {
    const [client, backend] = this.sides.map((side) => {
      side.isReleased = true;
      return { link: side.link, early: null };
    });
    this.isJoined = true;
    this.transport.join(client, backend, { group: this.group, hasFrames: true, note: "" });
  }

  beginClose() {
    this.isDismissed = true;
    this.transport.tunnels.beginClose([{ groups: [this.group], count: 1, reason: "drain" }]);
  }

  /** With `peersLeave`, the links must notice that and end. Otherwise the links close, and the peers must notice. */
  async end(peersLeave) {
    this.isEnding = true;
    this.#server?.close();
    for (const side of this.sides) {
      side.stream?.resume();
      const leaves = peersLeave || (this.isJoined && side === this.client);
      if (leaves || side.stream?.readableEnded) side.dropPeer();
      if (!side.isReleased) side.call(peersLeave && !side.has("onEnd") ? "resume" : "close");
    }
    for (const side of this.sides) await side.until(() => side.tcp?.destroyed ?? true, "the peer's end");
  }
}
