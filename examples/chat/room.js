const LONGEST_NAME = 40;
const LONGEST_TEXT = 2000;
/** A visitor who falls this far behind is dropped, not queued for. */
const MOST_UNSENT = 1024 * 1024;

/** The people on this instance, and the links to the other instances. */
export class Room {
  #visitors = new Set();
  #peers = new Set();

  constructor(instance) {
    this.instance = instance;
  }

  addVisitor(socket) {
    join(this.#visitors, socket);
    socket.send(JSON.stringify({ type: "welcome", instance: this.instance }));
    socket.on("message", (data) => {
      const { name, text } = read(String(data));
      if (text) this.#spread(JSON.stringify({ type: "message", name, text, instance: this.instance }));
    });
  }

  addPeer(socket) {
    join(this.#peers, socket);
    socket.on("message", (data) => this.#spread(String(data), socket));
  }

  #spread(message, cameFrom) {
    for (const socket of [...this.#visitors, ...this.#peers]) {
      if (socket.bufferedAmount > MOST_UNSENT) socket.terminate();
      else if (socket !== cameFrom) socket.send(message);
    }
  }
}

function join(members, socket) {
  members.add(socket);
  socket.on("close", () => members.delete(socket));
}

/** The page sends `{name, text}`. Anything else, as from a command-line client, is taken as the text itself. */
function read(data) {
  let sent;
  try {
    sent = JSON.parse(data);
  } catch {
    sent = null;
  }
  const name = typeof sent?.name === "string" ? sent.name.trim() : "";
  const text = typeof sent?.text === "string" ? sent.text : data;
  return { name: name.slice(0, LONGEST_NAME) || "guest", text: text.trim().slice(0, LONGEST_TEXT) };
}
