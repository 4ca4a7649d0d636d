/* global document, location */
import { byPolling, byWebSocket } from "./transports.js";

const FIRST_RETRY_MS = 250;
const LONGEST_RETRY_MS = 5000;
const MOST_LINES = 500;

const [lines, form, nameInput, textInput, sendButton, badge, reconnectButton] = [
  "lines",
  "compose",
  "name",
  "text",
  "send",
  "badge",
  "reconnect",
].map((id) => document.getElementById(id));

const query = new URLSearchParams(location.search);
const room = query.get("room") ?? "";
const isPolling = query.get("by") === "polling";

let connection;
let retry = { timer: 0, wait: FIRST_RETRY_MS };

/** Whatever others wrote reaches the page through `append`, and so stays text. */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function show(line) {
  const wasAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < 40;
  lines.append(line);
  if (lines.children.length > MOST_LINES) lines.firstElementChild.remove();
  if (wasAtEnd) lines.scrollTop = lines.scrollHeight;
}

function showMessage({ name, text, instance }) {
  const via = element("span", "instance", instance);
  via.dataset.instance = instance;
  const time = new Date().toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
  const about = element("div", "about", element("bdi", "name", name), via, time);
  show(element("li", name === nameInput.value.trim() ? "message own" : "message", about, element("p", "", text)));
}

function showNote(text) {
  show(element("li", "note", text));
}

function showConnection(instance) {
  // Any instance may answer a poll, so only the first is worth a line.
  if (instance && sendButton.disabled) showNote(`Connected to instance ${instance}`);
  badge.textContent = instance ? `served by ${instance}` : "connecting…";
  badge.dataset.instance = instance ?? "";
  sendButton.disabled = !instance;
}

function connect() {
  clearTimeout(retry.timer);
  connection?.close();
  showConnection(null);
  connection = (isPolling ? byPolling : byWebSocket)(room, {
    onOpen(instance) {
      retry.wait = FIRST_RETRY_MS;
      showConnection(instance);
    },
    onMessage: showMessage,
    onLoss: () => showNote("Some messages were missed"),
    onClose() {
      showConnection(null);
      retry = { timer: setTimeout(connect, retry.wait), wait: Math.min(retry.wait * 2, LONGEST_RETRY_MS) };
    },
  });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sendButton.disabled || !textInput.value.trim()) return;
  const text = textInput.value;
  connection.send({ name: nameInput.value, text }).catch(() => showNote(`Not sent: ${text}`));
  textInput.value = "";
  lines.scrollTop = lines.scrollHeight;
});
const place = document.getElementById("place");
place.elements.room.value = room;
place.elements.by.value = isPolling ? "polling" : "websocket";
place.addEventListener("change", () => place.submit());
reconnectButton.addEventListener("click", connect);
nameInput.value = `guest-${Math.floor(100 + Math.random() * 900)}`;
connect();
