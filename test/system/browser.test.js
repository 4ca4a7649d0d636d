import { createHash, X509Certificate } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import t from "tap";
import { findChromium, NO_CHROMIUM } from "../../scripts/chromium.js";
import { eachTransport, makeCertificate, spawnCommand, temporaryDirectory } from "../support/index.js";

const HOST = "chat.localhost";
const WEBSOCKETS = {
  "by default, the WebSocket takes an HTTP/1.1 connection": [{}, "HTTP/1.1"],
  "with http2_websockets, it is a stream of the page's connection": [{ http2_websockets: true }, "HTTP/2.0"],
};

async function startDemo(t, certificate, settings) {
  const configFile = join(temporaryDirectory(), "router2g.json");
  const tls = { port: 0, cert: certificate.certFile, key: certificate.keyFile };
  writeFileSync(configFile, JSON.stringify({ router2g: 1, workers: 1, tls, ...settings }));
  const flags = ["--config", configFile, "--port", "0", "--status-port", "0"];
  const demo = spawnCommand(["demo", ...flags], { env: { TMPDIR: temporaryDirectory() } });
  t.teardown(() => demo.close());
  const { listeners } = await demo.waitForLog("ready");
  return Object.assign(demo, { url: `https://${HOST}:${listeners.https.port}/` });
}

/** It trusts this one certificate, and can resolve no name but the demo's. */
function launch(executablePath, certificate) {
  const key = new X509Certificate(certificate.cert).publicKey.export({ type: "spki", format: "der" });
  const args = [
    `--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`,
    `--host-resolver-rules=MAP ${HOST} 127.0.0.1, MAP * ~NOTFOUND`,
    ...["--no-proxy-server", "--disable-gpu", "--disable-quic", "--no-first-run"],
    ...["--disable-background-networking", "--disable-component-update", "--disable-sync"],
  ];
  return chromium.launch({ executablePath, args });
}

async function visit(context, { url }) {
  const page = await context.newPage();
  await page.goto(url);
  await page.getByText(/^served by /).waitFor();
  return page;
}

const executablePath = findChromium();
if (!executablePath) console.error(`SKIPPED the browser's tests: ${NO_CHROMIUM}`);

t.test("Chromium loads the demo over HTTP/2, and chats", { skip: !executablePath && NO_CHROMIUM }, async (t) => {
  const certificate = makeCertificate({ names: [HOST] });
  const browser = await launch(executablePath, certificate);
  t.teardown(() => browser.close());
  const context = await browser.newContext();

  eachTransport(t, async (t, transport) => {
    for (const [name, [settings, protocol]] of Object.entries(WEBSOCKETS)) {
      await t.test(name, async (t) => {
        const demo = await startDemo(t, certificate, { transport, ...settings });
        const page = await visit(context, demo);
        t.equal(await page.evaluate(() => performance.getEntriesByType("navigation")[0].nextHopProtocol), "h2");
        const loaded = await demo.waitForLog({ msg: "request", target: "/" });
        t.has(loaded, { status: 200, protocol: "HTTP/2.0" });

        await page.getByLabel("Message", { exact: true }).fill("héllo <b>there</b>");
        await page.getByRole("button", { name: "Send" }).click();
        t.equal(await page.locator("li.message p").textContent(), "héllo <b>there</b>", "the app sends it back");

        await page.getByRole("button", { name: "Reconnect" }).click();
        const tunnel = await demo.waitForLog("tunnel");
        t.has(tunnel, { protocol, target: "/ws", ended_by: "client", cause: "complete" });
        t.equal(tunnel.client === loaded.client, protocol === "HTTP/2.0", "the client's port shows which connection");
        await page.close();
      });
    }
  });

  t.test("a page that polls talks to one on a WebSocket, in a room of their own", async (t) => {
    const { url } = await startDemo(t, certificate, {});
    const pages = [await visit(context, { url: `${url}?room=tea` }), await visit(context, { url: `${url}?room=tea` })];
    await pages[0].getByLabel("Transport").selectOption("Long polling");
    await pages[0].waitForURL(/room=tea&by=polling/);
    for (const [turn, page] of pages.entries()) {
      await page.getByLabel("Message", { exact: true }).fill(`line ${turn}`);
      await page.getByRole("button", { name: "Send" }).click();
      for (const reader of pages) await reader.getByText(`line ${turn}`).waitFor();
    }
    for (const page of pages) {
      t.strictSame(await page.locator("li.message p").allTextContents(), ["line 0", "line 1"]);
      await page.close();
    }
  });
});
