import { once } from "node:events";
import { connect, createServer } from "node:net";
import t from "tap";
import { findChromium, NO_CHROMIUM } from "../../scripts/chromium.js";
import { fitsItsWindow, launch, watchFaults } from "../../testkit/browser.js";
import { startApp, startPair, visit } from "../examples/support.js";

/** Stands where the router would, so that a test can choose the instance, lose bytes, and cut the page off. */
async function startRelay(t, target) {
  const sockets = new Set();
  const server = createServer((client) => {
    if (target === null) return client.destroy();
    const app = connect(target, "127.0.0.1");
    for (const [from, to] of [
      [client, app],
      [app, client],
    ]) {
      sockets.add(from);
      from.on("error", () => {}).on("close", () => to.destroy());
      from.pipe(to);
    }
  });
  /** Closes every connection. New ones go to `port`, or fail if that is null. */
  function moveTo(port) {
    target = port;
    for (const socket of sockets) socket.destroy();
    sockets.clear();
  }
  t.teardown(() => (moveTo(null), void server.close()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}/`,
    moveTo,
    /** Open connections stay open, and lose all that they carry. New ones fail. */
    loseBytes() {
      target = null;
      for (const socket of sockets) socket.unpipe().resume();
    },
  };
}

const executablePath = findChromium();

t.test("the example pages in Chromium", { skip: !executablePath && NO_CHROMIUM }, async (t) => {
  const [browser, [amber, teal]] = await Promise.all([launch(executablePath, ["127.0.0.1"]), startPair(t, "chat")]);
  t.teardown(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 360, height: 700 } });
  const faults = watchFaults(page);
  const text = page.getByLabel("Message", { exact: true });
  const write = (message) => text.fill(message).then(() => text.press("Enter"));
  const messages = () => page.locator("li.message p").allTextContents();
  const arrival = (message) => page.locator("li.message").getByText(message).waitFor();
  const say = (port, room, body) => fetch(`http://127.0.0.1:${port}/say?room=${room}`, { method: "POST", body });
  async function open(t, port, query = "") {
    const relay = await startRelay(t, port);
    await page.goto(relay.url + query);
    await page.getByText(/^served by /).waitFor();
    return relay;
  }

  for (const by of ["websocket", "polling"]) {
    await t.test(`by ${by}, the chat says that it is cut off, and loses nothing while it moves`, async (t) => {
      const relay = await open(t, amber, `?room=${by}&by=${by}`);
      const other = await visit(t, teal, `/ws?room=${by}`);
      await write("before");
      await arrival("before");
      t.has(await other.next(), { text: "before" });
      relay.loseBytes();
      await write("into a dead connection");
      relay.moveTo(null);
      await page.getByText("The connection is lost.").waitFor();
      t.equal(await page.locator("#badge").textContent(), "cut off, retrying…");
      await say(teal, by, "said meanwhile");
      await write("written meanwhile");
      t.equal(await page.getByText("not sent yet").count(), 2);
      t.ok(await fitsItsWindow(page));
      relay.moveTo(teal);
      await arrival("written meanwhile");
      const all = ["before", "said meanwhile", "into a dead connection", "written meanwhile"];
      t.strictSame(await messages(), all);
      for (const message of all.slice(1)) t.has(await other.next(), { text: message });
      t.strictSame(await page.locator(".unsent, .note.trouble").count(), 1, "the one note of the outage is all");
    });

    await t.test(`by ${by}, it says so when the next instance lacks what was said`, async (t) => {
      const relay = await open(t, amber, `?room=gap-${by}&by=${by}`);
      relay.moveTo(null);
      await say(amber, `gap-${by}`, "before the next instance began");
      relay.moveTo(await startApp(t, "chat", ["--peer", `127.0.0.1:${amber}`]));
      await page.getByText("Some messages may have been missed").waitFor();
      t.strictSame(await messages(), []);
    });
  }

  await t.test("a message that arrives twice is shown once", async (t) => {
    await open(t, amber, "?room=twice");
    for (const id of ["a", "a", "b"]) await say(amber, "twice", JSON.stringify({ id, text: `line ${id}` }));
    await arrival("line b");
    t.strictSame(await messages(), ["line a", "line b"]);
  });

  await t.test("the name and the draft outlast a change of room, Back, and a reload", async (t) => {
    await open(t, amber, "?room=one");
    const [name, room] = [page.getByLabel("Your name"), page.getByLabel("Room")];
    const fields = () => Promise.all([room, name, text].map((field) => field.inputValue()));
    await write("in one");
    await arrival("in one");
    await name.fill("ann");
    await text.fill("a draft");
    await room.fill("two");
    await room.press("Enter");
    await page.waitForURL(/room=two/);
    await page.getByText("Connected to").waitFor();
    t.strictSame(await fields(), ["two", "ann", "a draft"]);
    await say(amber, "two", "in two");
    await arrival("in two");
    t.strictSame(await messages(), ["in two"]);
    await page.goBack();
    await page.reload();
    t.strictSame(await fields(), ["one", "ann", "a draft"]);
  });

  await t.test("quotes answers people in its own words", async (t) => {
    await open(t, await startApp(t, "quotes", []));
    const answer = page.locator("#answer");
    async function order(button, symbol, expected) {
      await page.getByLabel("Symbol", { exact: true }).fill(symbol);
      await page.getByRole("button", { name: button }).click();
      await answer.getByText(expected).waitFor();
      t.notMatch(await answer.textContent(), /JSON|type|subscribe/i);
    }
    await order("Ask", "a b", /^A symbol has up to 12 letters/);
    await order("Follow", "tea", /^Following TEA, which has no price yet/);
    await order("Follow", " ", /^A symbol has/);
    await page.locator("#order").evaluate((form) => {
      for (let number = 0; number < 100; number++) {
        form.elements.symbol.value = `S${number}`;
        form.requestSubmit(form.elements.follow);
      }
    });
    await order("Follow", "last", /Untick one first/);
  });

  t.strictSame(faults, []);
});
