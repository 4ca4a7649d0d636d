// Live quotes, by subscription or on request, from several instances behind one route. ../README.md has the protocol.
//
//   node examples/quotes/server.js --port 3001 --name amber
//   node examples/quotes/server.js --port 3002 --name teal --peer 127.0.0.1:3001
//
// The first instance makes up the prices, as does one that has lost its peer. With --open-feed none does, and
// any client may publish.
import { readOptions, reply, runInstance, targetOf } from "../shared/instance.js";
import { loadPages } from "../shared/pages.js";
import { Market } from "./market.js";

const TICK_MS = 250;
const LARGEST_MOVE = 0.002;
const OPENING_PRICES = { COCOA: 84.2, COFFEE: 312.5, COPPER: 455.1, COTTON: 68.4, SUGAR: 19.3, WHEAT: 540.7 };

const servePage = loadPages("quotes", ["page.js", "row.js"]);
const options = readOptions("quotes", { "open-feed": { type: "boolean", default: false } });
const market = new Market(options.name, { openFeed: options["open-feed"] });

function makeUpPrices() {
  if (options.peer && !market.peers.isCutOff) return;
  for (const [symbol, opening] of Object.entries(OPENING_PRICES)) {
    const price = (market.priceOf(symbol) ?? opening) * (1 + LARGEST_MOVE * (2 * Math.random() - 1));
    market.publish(symbol, Number(price.toFixed(2)));
  }
}

function onRequest(request, response) {
  const { path } = targetOf(request);
  if (path !== "/") return servePage(response, path);
  response.setHeader("Vary", "Accept");
  if (request.headers.accept?.includes("text/html")) return servePage(response, path);
  reply(response, 200, "application/json", JSON.stringify({ instance: options.name, symbols: market.symbols }));
}

if (!market.openFeed) {
  makeUpPrices();
  setInterval(makeUpPrices, TICK_MS);
}
await runInstance(options, { peers: market.peers, onRequest, onVisitor: (visitor) => market.join(visitor) });
