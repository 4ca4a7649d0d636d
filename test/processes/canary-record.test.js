import t from "tap";
import { CanaryRecord } from "#lib/processes/master/deploys/canary-record";

const times = (count, tally) => Array(count).fill(tally);

function isFailing(...clients) {
  const record = new CanaryRecord(0);
  record.add(new Map(clients.entries()), 0);
  return record.isFailing;
}

t.test("a canary fails at twice the 5xx and five points more, over 100 requests from three clients", async (t) => {
  t.ok(isFailing(...times(5, [20, 0, 20, 1])));
  t.notOk(isFailing(...times(5, [20, 0, 21, 1])), "under five points");
  t.ok(isFailing(...times(5, [20, 2, 20, 4])));
  t.notOk(isFailing(...times(5, [20, 4, 20, 7])), "under twice");
  t.notOk(isFailing(...times(3, [0, 0, 33, 33])), "99 requests");
  t.notOk(isFailing(...times(2, [0, 0, 500, 500])), "two clients");
});

t.test("one client cannot cause it", async (t) => {
  t.notOk(isFailing([0, 0, 5000, 5000], ...times(9, [20, 0, 20, 0])), "by errors on the canary");
  t.notOk(isFailing([5000, 0, 0, 0], ...times(9, [20, 2, 20, 2])), "by successes on the stable side");
});

t.test("old successes do not hide new errors", async (t) => {
  const record = new CanaryRecord(0);
  const add = (tally, minutes) => record.add(new Map(times(4, tally).entries()), minutes * 60_000);
  add([1e6, 0, 1e6, 0], 0);
  add([50, 0, 50, 25], 5);
  t.notOk(record.isFailing);
  add([50, 0, 50, 25], 10);
  t.ok(record.isFailing);
});
