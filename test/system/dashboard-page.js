import { fitsItsWindow, watchFaults } from "../../testkit/browser.js";
import { closedPort, eventually, request, startApp, startBus, startDaemon } from "../../testkit/index.js";

const SCRIPT = "<script>alert(1)</script>";
const IMAGE = "<img/src=x/onerror=alert(2)>";

export async function testDashboardPage(t, browser) {
  const bus = await startBus(t);
  const [daemon, app] = await Promise.all([
    startDaemon(t, { args: ["--nats", bus.url, "--warmup", "0s"] }),
    startApp(t),
  ]);
  const origin = `http://127.0.0.1:${daemon.statusPort}`;
  const register = (uris, port, more) => bus.publish("router.register", { host: "127.0.0.1", port, uris, ...more });
  const page = await browser.newPage({ colorScheme: "dark" });
  const faults = watchFaults(page);
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
  const names = () => page.locator("#routes td.name").allTextContents();
  const listed = (first) => eventually(async () => (await names())[0] === first, `${first} to be listed first`);
  const drawer = page.getByRole("dialog");
  await page.goto(origin);

  await t.test("an empty router says so, in either theme", async (t) => {
    for (const text of ["No routes yet", "No failures", "No certificates", "Healthy", "connected to the bus"]) {
      await page.getByText(text).first().waitFor();
    }
    const background = () =>
      page.locator("body").evaluate((body) => body.computedStyleMap().get("background-color").toString());
    t.equal(await background(), "rgb(13, 16, 22)");
    await page.getByLabel("Theme").selectOption("Light");
    t.equal(await background(), "rgb(244, 245, 248)");
  });

  await t.test("routes are paged, sorted and searched by keyboard", async (t) => {
    const uris = Array.from({ length: 30 }, (_, number) => `app-${number + 10}.test`);
    await register(uris, app.port);
    await page.getByText("1–12 of 30").waitFor();
    await page.getByRole("button", { name: "Next" }).press("Enter");
    await listed("app-22.test");
    await page.getByRole("button", { name: "Route" }).press("Enter");
    await listed("app-10.test");
    await page.keyboard.press("Enter");
    await listed("app-39.test");
    await page.keyboard.type("/APP-2");
    await listed("app-29.test");
    t.equal((await names()).length, 10);
    await page.keyboard.type("x");
    await page.getByText("No route matches").waitFor();
    await page.getByLabel("Search routes").clear();
  });

  await t.test("the search, the sort and the page are in the URL", async (t) => {
    await page.getByLabel("Search routes").fill("app-");
    await page.waitForURL(/search=app-/);
    await page.getByRole("button", { name: "Next" }).click();
    await listed("app-27.test");
    t.equal(page.url(), `${origin}/#search=app-&sort=name&order=desc&page=2`);
    await page.reload();
    await listed("app-27.test");
    t.equal(await page.getByLabel("Search routes").inputValue(), "app-");
    await page.goto(`${origin}/#sort=constructor&page=-1&search=HTTP://App-12.test:8080/x`);
    await listed("app-12.test");
  });

  await t.test("closing a route leaves no step for Back that does nothing", async (t) => {
    const [first, list] = [`${origin}/#search=app-12`, `${origin}/#search=app-13`];
    for (const url of [first, list]) await page.goto(url);
    for (const close of [
      () => page.keyboard.press("Escape"),
      () => page.goBack(),
      () => drawer.getByText("Close").click(),
    ]) {
      await page.getByRole("link", { name: "app-13.test" }).click();
      await drawer.getByText("Endpoints").waitFor();
      t.equal(page.url(), `${list}&route=app-13.test`);
      await close();
      await page.waitForURL(list);
      await drawer.waitFor({ state: "hidden" });
    }
    await page.goBack();
    t.equal(page.url(), first);
    await listed("app-12.test");
    await page.goto(`${origin}/#route=app-14.test`);
    await drawer.getByText("Close").click();
    await page.waitForURL(`${origin}/`);
    await listed("app-10.test");
  });

  await t.test("a phone sorts by every column, and shows the one that it sorts by", async (t) => {
    const desktop = page.viewportSize();
    await page.setViewportSize({ width: 320, height: 640 });
    const sorted = page.locator("th[aria-sort]:visible");
    for (const label of await page.locator("#routes th").allTextContents()) {
      await page.getByLabel("Sort by").selectOption(`By ${label}`);
      t.equal(await sorted.textContent(), label);
    }
    await page.getByRole("button", { name: "Descending" }).click();
    t.equal(await sorted.getAttribute("aria-sort"), "ascending");
    await eventually(() => fitsItsWindow(page), "the page to fit a phone");
    await page.setViewportSize(desktop);
  });

  await t.test("one long poll leaves the other latencies readable", async (t) => {
    const heights = await page.evaluate(async () => {
      const chart = (await import("/dashboard/charts.js")).charts.find(({ plan }) => plan.id === "latency");
      chart.show(
        [2, 20, 60_000].map((ms, second) => ({ at: second * 1000, p50: ms, p95: ms, p99: ms })),
        60,
      );
      return [2, 20, 60_000].map((ms) => chart.plot.valToPos(ms, "y"));
    });
    t.ok(heights[0] - heights[1] > 15 && heights[2] >= 0, `2 ms, 20 ms and a minute are at ${heights.join(", ")} px`);
  });

  await t.test("traffic reaches the charts, and the busiest route comes first", async () => {
    await page.getByRole("button", { name: "Req/s" }).click();
    await eventually(async () => {
      await request(daemon.port, { host: "app-17.test" });
      return (await names())[0] === "app-17.test" && (await page.locator("#traffic strong").textContent()) !== "0";
    }, "the traffic to show");
  });

  await t.test("names, tags and paths that look like markup stay text", async (t) => {
    const name = `evil.test/${SCRIPT}`;
    await register([name], closedPort(t).port, { tags: { [SCRIPT]: IMAGE }, app: IMAGE, private_instance_id: SCRIPT });
    await page.getByLabel("Search routes").fill(IMAGE);
    await listed(name);
    const target = `/${SCRIPT}/${IMAGE}`;
    await eventually(async () => (await request(daemon.port, { host: "evil.test", target })).status === 502, "a 502");
    const link = page.locator("#routes").getByRole("link");
    await link.press("Enter");
    await drawer.getByText(`GET evil.test${target}`).waitFor();
    t.equal(await drawer.locator("h2").textContent(), name);
    t.equal(await drawer.locator(".tags").textContent(), `${SCRIPT}: ${IMAGE}`);
    t.equal(await drawer.locator(".endpoints .badge").textContent(), "failing");
    t.equal(await page.locator(":is(main, dialog) :is(script, img)").count(), 0);
    await page.setViewportSize({ width: 320, height: 640 });
    await page.keyboard.press("Escape");
    t.ok(await link.evaluate((element) => element.matches(":focus")), "the focus goes back");
    await eventually(() => fitsItsWindow(page), "the page to fit a phone");
  });

  await t.test("an authority's words stay text", async (t) => {
    const row = { names: ["new.test"], nameCount: 1, source: "acme", state: "failing", endsAt: null };
    const overview = { rows: [{ ...row, error: `${SCRIPT}${IMAGE}` }], certificates: 0, orders: 1 };
    const shown = await page.evaluate(async (overview) => {
      const [list] = (await import("/dashboard/certificates.js")).certificatePanel(overview, Date.now());
      return { text: list.querySelector("tbody").textContent, elements: list.querySelectorAll("script, img").length };
    }, overview);
    t.strictSame(shown, { text: `new.testacme · none yet${SCRIPT}${IMAGE}failing`, elements: 0 });
  });

  await t.test("it says when it is cut off, and comes back by itself", async (t) => {
    process.kill((await daemon.status()).master.pid, "SIGKILL");
    await page.getByRole("alert").getByText("Cut off from the router").waitFor();
    await page.getByText("Healthy", { exact: true }).waitFor();
    await listed(`evil.test/${SCRIPT}`);
    t.equal(await page.getByRole("alert").textContent(), "");
  });

  t.strictSame(faults, [], "no script fails or is let in, and nothing is sought elsewhere");
}
