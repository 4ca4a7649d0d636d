import { createServer } from "node:net";
import t from "tap";
import { PAGES } from "../../bench/apps/pages.js";
import { runSlam } from "../../bench/scenarios/slam.js";
import { runTiny, withFaultyProxy } from "./outside-tools.js";

t.jobs = 3;

/** One second of slam against a proxy that gives each of `answers` in turn. */
function slamAt(answers, patienceMs) {
  let turn = 0;
  const server = createServer((socket) => {
    socket.on("error", () => {});
    socket.once("data", () => answers[turn++ % answers.length](socket));
  });
  return withFaultyProxy("shop", server, (stage) => {
    stage.patienceMs = patienceMs;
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

t.test("what slam takes for a success is counted as a failure", async (t) => {
  const ok = `HTTP/1.1 200 OK\r\n\r\n${PAGES["/static"].body()}`;
  const replies = [ok, ok.slice(0, -1), "HTTP/1.1 502 Bad Gateway\r\n\r\n", ""];
  const answers = replies.map((reply) => (socket) => socket.end(reply));
  const { right, errors } = await slamAt(answers, 60_000);
  t.equal(right, 0, "not even the right page, which the backend never served");
  t.match(errors, [
    /× the body differs from the page$/,
    /× the reply was "HTTP\/1.1 502 Bad Gateway"$/,
    /× the connection closed before a reply$/,
    /^the backend served 0 pages/,
  ]);
});

t.test("so is a request that hangs", async (t) => {
  t.match(await slamAt([() => {}], 50), { right: 0, errors: [/× no reply for 50 ms$/] });
});
