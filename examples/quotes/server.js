// Live quotes, by subscription or on request, from several instances behind one route. ../README.md has the protocol.
//
//   node examples/quotes/server.js --port 3001 --name amber
//   node examples/quotes/server.js --port 3002 --name teal --peer 127.0.0.1:3001
//
// The first instance makes up the prices. With --open-feed it makes none, and any client may publish.
import { readOptions, reply, runInstance, targetOf } from "../shared/instance.js";
import { Market } from "./market.js";

const TICK_MS = 250;
const LARGEST_MOVE = 0.002;
const OPENING_PRICES = { COCOA: 84.2, COFFEE: 312.5, COPPER: 455.1, COTTON: 68.4, SUGAR: 19.3, WHEAT: 540.7 };

const options = readOptions("quotes", { "open-feed": { type: "boolean", default: false } });
const market = new Market(options.name, { openFeed: options["open-feed"] });

function makeUpPrices() {
  const prices = { ...OPENING_PRICES };
  const tick = () => {
    for (const symbol of Object.keys(prices)) {
      prices[symbol] *= 1 + LARGEST_MOVE * (2 * Math.random() - 1);
      market.publish(symbol, Number(prices[symbol].toFixed(2)));
    }
  };
  tick();
  setInterval(tick, TICK_MS);
}

function onRequest(request, response) {
  if (targetOf(request).path !== "/") return reply(response, 404, "text/plain", "Not found\n");
  reply(response, 200, "application/json", JSON.stringify({ instance: options.name, symbols: market.symbols }));
}

if (!options.peer && !market.openFeed) makeUpPrices();
await runInstance(options, { peers: market.peers, onRequest, onVisitor: (visitor) => market.join(visitor) });
