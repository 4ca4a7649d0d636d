import { openWebSocket, stayConnected } from "../shared/browser/connection.js";
import { byId, instanceLabel, showBadge } from "../shared/browser/view.js";
import { Row } from "./row.js";

const FOLLOWED_AT_FIRST = 10;
const REFUSALS = {
  bad_symbol: "A symbol has up to 12 letters, digits or dots, such as COCOA.",
  too_many_followed: "You follow as many symbols as you can. Untick one first.",
};

const rows = new Map();
/** The request that awaits its reply. A request's id is a number, and a subscription's is its symbol. */
let asked = null;
/** The symbol that Follow was pressed for, until it is answered. */
let wanted = null;
let requests = 0;
let isConnected = false;

const say = (...parts) => byId("answer").replaceChildren(...parts);

function addRow(symbol, isFollowed) {
  const row = new Row(symbol);
  row.checkbox.checked = isFollowed;
  row.checkbox.addEventListener("change", () => order(row.checkbox.checked ? "subscribe" : "unsubscribe", symbol));
  rows.set(symbol, row);
  byId("rows").append(row.node);
  byId("empty").hidden = true;
}

/** With no connection it does nothing: the next welcome is answered with whatever is ticked by then. */
function order(type, symbol, id = symbol) {
  if (isConnected) connection.send({ type, symbol, id });
}

function onWelcome({ symbols }) {
  for (const symbol of symbols) if (!rows.has(symbol)) addRow(symbol, rows.size < FOLLOWED_AT_FIRST);
  for (const [symbol, { checkbox }] of rows) if (checkbox.checked) order("subscribe", symbol);
}

function onReply({ id, symbol, price, instance }) {
  if (id !== asked?.id) return;
  const news = price === null ? `${symbol} has no price yet` : `${symbol} is ${price.toFixed(2)}`;
  say(`${news}. Answered in ${(performance.now() - asked.at).toFixed(1)} ms by `, instanceLabel(instance));
  asked = null;
}

function onSubscribed(event) {
  const { symbol, price } = event;
  if (!rows.has(symbol)) addRow(symbol, true);
  rows.get(symbol).show(event);
  if (symbol !== wanted) return;
  say(`Following ${symbol}${price === null ? ", which has no price yet" : ""}.`);
  wanted = null;
}

function onError({ id, code }) {
  if (id === asked?.id) asked = null;
  if (rows.has(id)) rows.get(id).checkbox.checked = false;
  say(REFUSALS[code] ?? "That did not work. Try again.");
}

function onMessage(event) {
  switch (event.type) {
    case "welcome":
      return onWelcome(event);
    case "subscribed":
      return onSubscribed(event);
    case "quote":
      return rows.get(event.symbol).show(event);
    case "reply":
      return onReply(event);
    case "error":
      return onError(event);
  }
}

function showConnection(instance, isCutOff) {
  isConnected = instance !== null;
  showBadge(instance, isCutOff);
  byId("board").classList.toggle("stale", !isConnected);
  byId("ask").disabled = byId("follow").disabled = !isConnected;
  if (asked) say("The connection closed before the reply came. Ask again.");
  asked = null;
}

const connection = stayConnected((events) => openWebSocket("/ws", { ...events, onMessage }), showConnection);

byId("order").addEventListener("submit", (event) => {
  event.preventDefault();
  const symbol = byId("symbol").value.trim().toUpperCase();
  if (event.submitter === byId("follow")) {
    if (rows.has(symbol)) rows.get(symbol).checkbox.checked = true;
    wanted = symbol;
    return order("subscribe", symbol);
  }
  asked = { id: ++requests, at: performance.now() };
  order("request", symbol, asked.id);
});
byId("reconnect").addEventListener("click", connection.reconnect);
