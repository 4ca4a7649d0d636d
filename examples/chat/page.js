/* global location */
import { stayConnected } from "../shared/browser/connection.js";
import { byId, element, instanceLabel, showBadge } from "../shared/browser/view.js";
import { byPolling, byWebSocket } from "./transports.js";

const MOST_LINES = 500;

const [lines, form, nameInput, textInput, sendButton] = ["lines", "compose", "name", "text", "send"].map(byId);

const query = new URLSearchParams(location.search);
const room = query.get("room") ?? "";
const isPolling = query.get("by") === "polling";

function show(line) {
  const wasAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
  lines.append(line);
  if (lines.children.length > MOST_LINES) lines.firstElementChild.remove();
  if (wasAtEnd) lines.scrollTop = lines.scrollHeight;
}

function showMessage({ name, text, instance }) {
  const time = new Date().toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  const about = element("div", "about", element("bdi", "name", name), instanceLabel(instance), time);
  show(element("li", name === nameInput.value.trim() ? "message own" : "message", about, element("p", "", text)));
}

function showNote(text) {
  show(element("li", "note", text));
}

function showConnection(instance) {
  // Any instance may answer a poll, so only the first is worth a line.
  if (instance && sendButton.disabled) showNote(`Connected to instance ${instance}`);
  showBadge(instance);
  sendButton.disabled = !instance;
}

const listeners = { onMessage: showMessage, onLoss: () => showNote("Some messages were missed") };
const transport = isPolling ? byPolling : byWebSocket;
const connection = stayConnected((events) => transport(room, { ...events, ...listeners }), showConnection);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sendButton.disabled || !textInput.value.trim()) return;
  const text = textInput.value;
  connection.send({ name: nameInput.value, text }).catch(() => showNote(`Not sent: ${text}`));
  textInput.value = "";
  lines.scrollTop = lines.scrollHeight;
});
const place = byId("place");
place.elements.room.value = room;
place.elements.by.value = isPolling ? "polling" : "websocket";
place.addEventListener("change", () => place.submit());
byId("reconnect").addEventListener("click", connection.reconnect);
nameInput.value = `guest-${Math.floor(100 + Math.random() * 900)}`;
