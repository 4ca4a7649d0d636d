import { Changes } from "../../../testkit/waiting.js";

/** A link and its peer, either of which may not be there yet. It holds the link to the contract of `LinkHandler`. */
export class Side {
  link = null;
  /** The peer's socket, and the TLS on it or else the same. */
  tcp = null;
  stream = null;
  /** Closed, failed or joined. */
  isReleased = false;
  isSecuring = false;
  bytesToPeer = 0;
  #scene;
  #heard = new Set();
  #hooks = new Map();
  #isInCall = false;
  #changes = new Changes();

  constructor(scene, name) {
    this.#scene = scene;
    this.name = name;
  }

  /** Resolves once `hook` has run inside the next such call of the handler. */
  inside(event, hook = () => {}) {
    this.#heard.delete(event);
    this.#hooks.set(event, hook);
    return this.until(() => this.has(event), event);
  }

  has(event) {
    return this.#heard.has(event);
  }

  until(holds, what) {
    return this.#changes.until(() => holds() || undefined, `${what} on the ${this.name} side`);
  }

  call(method, ...args) {
    if (["close", "linger", "reset"].includes(method)) this.isReleased = true;
    this.#isInCall = true;
    this.link?.[method](...args);
    this.#isInCall = false;
  }

  setPeer(tcp, stream = tcp) {
    Object.assign(this, { tcp, stream });
    for (const socket of new Set([tcp, stream])) socket.on("error", () => {}).on("close", () => this.#changes.notify());
    stream.on("data", (bytes) => {
      this.#scene.checkBytes(bytes, `the ${this.name}`);
      this.bytesToPeer += bytes.length;
      this.#changes.notify();
    });
    stream.on("end", () => this.#scene.isEnding && this.dropPeer());
    this.#changes.notify();
  }

  dropPeer() {
    this.stream?.destroy();
    this.tcp?.destroy();
  }

  note(event, ...args) {
    if (this.isReleased) this.#scene.complain(`${event} came after the ${this.name} link was let go`);
    if (this.#isInCall) this.#scene.complain(`${event} came from inside a call on the ${this.name} link`);
    if (event === "onFault") this.isReleased = true;
    const hook = this.#hooks.get(event);
    this.#hooks.delete(event);
    this.#heard.add(event);
    this.#changes.notify();
    hook?.(...args);
    if (event === "onEnd" && this.#scene.isEnding) this.call("close");
  }

  onData(bytes, start, end) {
    if (this.isSecuring) {
      this.isSecuring = false;
      this.call("acceptTls", bytes, start, end);
      return this.note("hello");
    }
    this.#scene.checkBytes(bytes.subarray(start, end), `the ${this.name} link`);
    this.note("onData", bytes, start, end);
  }

  onException(error) {
    if (this.#hooks.has("onException")) this.note("onException");
    else this.#scene.complain(error.stack);
  }

  onConnect = () => this.note("onConnect");
  onEnd = () => this.note("onEnd");
  onFault = () => this.note("onFault");
  onBlocked = () => this.note("onBlocked");
  onDrain = () => this.note("onDrain");
  onRelayed = () => this.note("onRelayed");
}
