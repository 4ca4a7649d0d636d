/* global document, location */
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

let socket;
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

function showConnection(instance) {
  badge.textContent = instance ? `served by ${instance}` : "connecting…";
  badge.dataset.instance = instance ?? "";
  sendButton.disabled = !instance;
  if (instance) show(element("li", "note", `Connected to instance ${instance}`));
}

function connect() {
  clearTimeout(retry.timer);
  if (socket) {
    socket.onmessage = socket.onclose = null;
    socket.close();
  }
  showConnection(null);
  socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/ws`);
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    retry.wait = FIRST_RETRY_MS;
    if (event.type === "welcome") showConnection(event.instance);
    else showMessage(event);
  };
  socket.onclose = () => {
    showConnection(null);
    retry = { timer: setTimeout(connect, retry.wait), wait: Math.min(retry.wait * 2, LONGEST_RETRY_MS) };
  };
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (sendButton.disabled || !textInput.value.trim()) return;
  socket.send(JSON.stringify({ name: nameInput.value, text: textInput.value }));
  textInput.value = "";
  lines.scrollTop = lines.scrollHeight;
});
reconnectButton.addEventListener("click", connect);
nameInput.value = `guest-${Math.floor(100 + Math.random() * 900)}`;
connect();
