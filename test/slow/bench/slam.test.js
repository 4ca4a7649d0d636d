import { createServer } from "node:net";
import t from "tap";
import { PAGES } from "../../../bench/apps/pages.js";
import { runSlam } from "../../../bench/scenarios/slam.js";
import { withFaultyProxy } from "./outside-tools.js";
import { runTiny } from "../../bench/tiny-run.js";

t.jobs = 3;

/** One second of slam against a proxy that gives every request to `answer`. */
function slamAt(answer, timeoutMs = 60_000) {
  const server = createServer((socket) => socket.on("error", () => {}).once("data", () => answer(socket)));
  return withFaultyProxy("shop", server, (stage) => {
    stage.timeoutMs = timeoutMs;
    return runSlam(stage, { path: "/static", clients: 1, seconds: 1 });
  });
}

t.test("the pages have their stated sizes", async (t) => {
  t.equal(PAGES["/static"].body().length, 5400);
  t.equal(PAGES["/app"].body().length, 40_000);
});

t.test("slam gets both pages through the router", async (t) => {
  const { errors, data } = await runTiny(t, "slam", ["--contenders", "native"]);
  t.same(errors, []);
  t.match(data.cases, [{ path: "/static" }, { path: "/app" }]);
  for (const { availability, failed, rate, responseMs, cost, rounds } of data.cases) {
    t.same({ availability, failed }, { availability: 1, failed: 0 });
    t.ok(rate.median > 0 && responseMs.median > 0 && cost.median > 0);
    t.ok(rounds[0].right > 0 && rounds[0].served.pages >= rounds[0].right);
  }
});

const OK = `HTTP/1.1 200 OK\r\n\r\n${PAGES["/static"].body()}`;
const FALSE_SUCCESSES = [
  [OK, /^the backend served 0 pages/],
  [OK.slice(0, -1), /× the body differs from the page$/],
  ["HTTP/1.1 502 Bad Gateway\r\n\r\n", /× the reply was "HTTP\/1.1 502 Bad Gateway"$/],
  ["", /× the connection closed before a reply$/],
];
for (const [reply, error] of FALSE_SUCCESSES) {
  t.test(`what slam takes for a success is a failure: ${error.source}`, async (t) => {
    t.match(await slamAt((socket) => socket.end(reply)), { right: 0, errors: [error] });
  });
}

t.test("so is a request that hangs", async (t) => {
  t.match(await slamAt(() => {}, 50), { right: 0, errors: [/× no reply for 50 ms$/] });
});
