import t from "tap";
import { startApp, startPair, visit } from "./support.js";

t.test("by default it makes up prices, and takes none from clients", async (t) => {
  const client = await visit(t, await startApp(t, "quotes", ["--name", "amber"]));
  const [symbol] = client.welcome.symbols;
  client.send({ type: "publish", symbol, price: 1 });
  t.match(await client.next(), { type: "error", message: /--open-feed/ });
  client.send({ type: "subscribe", symbol });
  t.match(await client.next(), { type: "subscribed", symbol, price: Number });
  t.match(await client.next(), { type: "quote", symbol, price: Number, time: Number, instance: "amber" });
});

t.test("with an open feed", async (t) => {
  const [amber, teal] = await startPair(t, "quotes", ["--open-feed"]);
  const [feed, client] = [await visit(t, amber), await visit(t, teal)];
  const ask = (order) => (client.send(order), client.next());

  t.has(await ask({ type: "request", symbol: "TEA", id: 1 }), { type: "reply", id: 1, price: null, instance: "teal" });
  for (const symbol of ["TEA", "RICE"]) await ask({ type: "subscribe", symbol });
  t.has(await ask({ type: "unsubscribe", symbol: "RICE" }), { type: "unsubscribed" });
  feed.send({ type: "publish", symbol: "RICE", price: 3 });
  feed.send({ type: "publish", symbol: "TEA", price: 2.5, note: "é" });
  t.has(await client.next(), { type: "quote", symbol: "TEA", price: 2.5, note: "é" }, "only what is followed comes");
  t.has(await ask({ type: "request", symbol: "RICE", id: "x" }), { id: "x", price: 3 }, "every instance knows a price");

  const bad = [null, 7, { type: "request" }, { type: "buy", symbol: "TEA" }, { type: "publish", symbol: "TEA" }];
  for (const order of bad) t.has(await ask(order), { type: "error" }, JSON.stringify(order));
  for (let more = 1; more < 100; more++) await ask({ type: "subscribe", symbol: `S${more}` });
  t.match(await ask({ type: "subscribe", symbol: "LAST" }), { type: "error", message: /100 symbols/ });
});
