// Which endpoints read as failing when their clients leave without an answer.
import t from "tap";
import { RequestDiagnostics } from "#lib/processes/master/diagnosis/request-diagnostics";
import { RequestFeed } from "#lib/observe/request-feed";
import { Counters } from "#lib/observe/counters";
import { clock } from "#lib/base/clock";
import { record } from "./records.js";

// Times must not be negative, as they never are in a worker.
clock.now += 100_000;

/** Runs requests to one endpoint, each ending `at` seconds in after a wait of `took`, and gives the endpoint's state. */
function stateAfter(...endings) {
  const [feed, counters] = [new RequestFeed(), new Counters()];
  const requests = new RequestDiagnostics({ workerCount: () => 1, order() {} });
  for (const { at, took, target = "/cart", fields, clientClosedAt = -1, ...end } of endings) {
    const { status = 499, phase = "wait", cause = "client_closed" } = end;
    const attempts = { answeredAt: status === 499 ? -1 : took * 1000 };
    const ended = record({ ms: took * 1000, request: { target }, fields, status, attempts, clientClosedAt });
    counters.count(ended, cause);
    if (cause !== "complete") feed.note("request", ended, { endedBy: "client", phase, cause, detail: "" });
    const report = { feed: feed.take(), counts: counters.take(), countedFrom: clock.wall + at * 1000 };
    for (const wait of report.feed?.abandoned ?? []) wait.time = report.countedFrom;
    requests.onReport(1, report);
  }
  return requests.endpoints.stateOf("10.0.0.5:61001");
}

const inTurn = (count, took, more) =>
  Array.from({ length: count }, (_, turn) => ({ at: (turn + 1) * (took + 0.01), took, ...more }));
const together = (count, more) => Array.from({ length: count }, () => ({ at: 10, took: 10, ...more }));
const answer = (at, took = 0.01, more) => ({ at, took, status: 200, cause: "complete", ...more });
const longPoll = answer(0, 25, { target: "/rooms/1/next?after=4" });

const FAILING = {
  "clients leave one after another": inTurn(3, 2),
  "it answered until it hung": [answer(-1), ...inTurn(4, 1)],
  "it accepts no connection": inTurn(3, 2, { phase: "connect" }),
  "browsers give up on a page together": together(3, { target: "/events", fields: { Accept: "text/html,*/*" } }),
  "clients give up on / together": together(3, { target: "/" }),
  "it has long polls too, elsewhere": [longPoll, ...inTurn(3, 2)],
  "its long polls run far over their time": [longPoll, ...inTurn(3, 60, { target: "/rooms/2/next" })],
};
const SERVING = {
  "two clients leave": inTurn(2, 10),
  "clients cancel as they type": inTurn(50, 0.3),
  "clients cancel at once, which shows a second later": inTurn(9, 1.1, { clientClosedAt: clock.now - 1000 }),
  "clients give up their uploads": inTurn(5, 2, { phase: "request" }),
  "long polls are closed together": together(20),
  "it answers others meanwhile": inTurn(9, 2).flatMap((left) => [answer(left.at - 1), left]),
  "such a long poll has been answered": [longPoll, ...inTurn(5, 20, { target: "/rooms/2/next?after=9" })],
  "the target says that it polls": inTurn(5, 20, { target: "/socket.io/?transport=polling" }),
  "the client asks to wait": inTurn(5, 20, { fields: { Prefer: "wait=60" } }),
  "the client asks for events": inTurn(5, 20, { fields: { Accept: "text/event-stream" } }),
  "one leaves each hour": [1, 2, 3].map((hour) => ({ at: hour * 3600, took: 5 })),
  "it answers again": [...inTurn(3, 2), answer(7)],
  "it begins a stream again": [...inTurn(3, 2), answer(7, 0.01, { cause: "client_closed", phase: "response" })],
};

for (const [state, cases] of Object.entries({ failing: FAILING, serving: SERVING })) {
  for (const [name, endings] of Object.entries(cases))
    t.equal(stateAfter(...endings).state, state, `${state}: ${name}`);
}
t.has(stateAfter(...inTurn(3, 2)), { cause: "not_answering", detail: "3 clients left after waiting up to 2.0 s" });
