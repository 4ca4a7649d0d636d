import { randomBytes } from "node:crypto";
import { Peers } from "../shared/peers.js";
import { broadcast, parse, Topics } from "../shared/visitors.js";
import { Polls } from "./polls.js";

const LONGEST_NAME = 40;
/** Even with every character escaped, it fits in a message between instances. */
const LONGEST_TEXT = 2000;

/** The people on this instance, by room, and the links to the other instances. */
export class Rooms {
  peers = new Peers((message) => this.#hear(message));
  #visitors = new Topics();
  /** Not the instance's name, which a restart keeps while the count begins again. */
  #origin = randomBytes(4).toString("hex");
  #said = 0;

  constructor(instance) {
    this.instance = instance;
    this.polls = new Polls(instance);
  }

  join(room, visitor) {
    this.#visitors.add(room, visitor);
    visitor.socket.on("close", () => this.#visitors.delete(room, visitor));
    visitor.socket.on("message", (data) => this.say(room, String(data)));
    visitor.send({ type: "welcome", instance: this.instance, room });
  }

  say(room, data) {
    const { name, text } = read(data);
    if (!text) return;
    const json = JSON.stringify({ type: "message", name, text, instance: this.instance });
    this.peers.spread({ room, origin: this.#origin, number: ++this.#said, json });
  }

  #hear(message) {
    if (typeof message.json !== "string") return;
    broadcast(this.#visitors.of(message.room), message.json);
    this.polls.hear(message);
  }
}

/** The page sends `{name, text}`. Anything else, as from a command-line client, is taken as the text itself. */
function read(data) {
  const sent = parse(data);
  const name = typeof sent?.name === "string" ? sent.name.trim() : "";
  const text = typeof sent?.text === "string" ? sent.text : data;
  return { name: name.slice(0, LONGEST_NAME) || "guest", text: text.trim().slice(0, LONGEST_TEXT) };
}
