/* global addEventListener, location */
// How a page reaches an instance, and finds another when that one has gone.

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;

/** The limit doubles with each failure. Chance takes up to half off, so that an instance's pages come back apart. */
export function retryDelay(failures, chance = Math.random()) {
  return Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS) * (1 - chance / 2);
}

/**
 * Keeps one connection open. `open({onOpen, onClose})` makes one, and returns `{send, close}`. `onChange` hears the name
 * of the instance that serves it, or null while there is none, and whether that is because one failed.
 */
export function stayConnected(open, onChange) {
  let connection;
  let timer;
  let failures = 0;

  function onOpen(instance) {
    failures = 0;
    onChange(instance, false);
  }

  function onClose() {
    clearTimeout(timer);
    connection.close();
    onChange(null, true);
    timer = setTimeout(reconnect, retryDelay(failures++));
  }

  function reconnect() {
    clearTimeout(timer);
    connection?.close();
    onChange(null, failures > 0);
    connection = open({ onOpen, onClose });
  }

  // A socket may take minutes to notice that its network has gone.
  addEventListener("offline", onClose);
  addEventListener("online", () => failures > 0 && reconnect());
  reconnect();
  return { reconnect, giveUp: onClose, send: (message) => connection.send(message) };
}

/** It counts as open once the app's welcome has come. `onMessage` hears that too. */
export function openWebSocket(target, { onOpen, onMessage, onClose }) {
  const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}${target}`);
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.type === "welcome") onOpen(event.instance);
    onMessage(event);
  };
  socket.onclose = onClose;
  return {
    send: (message) => socket.send(JSON.stringify(message)),
    close() {
      socket.onmessage = socket.onclose = null;
      socket.close();
    },
  };
}
