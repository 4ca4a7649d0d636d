import t from "tap";
import { causeOf, wasTurnedAway } from "../../../prove/chaos/verdict.js";
import { BodyCheck, downloadOf } from "../../../testkit/load/content.js";
import { ALLOWANCE, keptDescriptors, keptMemory } from "../../../prove/soak/verdict.js";

t.test("a body must be its own, and whole", async (t) => {
  const check = new BodyCheck(downloadOf(1, 100));
  check.add(downloadOf(1, 60));
  t.throws(() => check.end(), /ended well at 60/);
  t.throws(() => check.add(downloadOf(2, 100).subarray(60)), /wrong after byte 60/);
});

t.test("the soak names what a process has kept", async (t) => {
  const worker = { descriptors: 20, objects: 9000, allocated: 4000, resident: 30_000 };
  const gaining = (gain) => keptMemory({ worker }, { worker: { ...worker, allocated: worker.allocated + gain } });
  t.same(gaining(ALLOWANCE.allocated), []);
  t.match(gaining(ALLOWANCE.allocated + 1), [/worker gained .* \(allocated\)/]);
  t.same(keptDescriptors({ worker }, { worker: 20 }), []);
  t.same(keptDescriptors({ worker }, { worker: 21 }), ["worker has 21 descriptors, and began with 20"]);
});

t.test("a death excuses only a cut of what its process held", async (t) => {
  const worker = { from: 100, clients: new Set(["held"]) };
  const app = { from: 100, until: 110, app: "127.0.1.2" };
  const failure = { isCut: true, client: "other", began: 90, ended: 120 };
  const excuse = (changes, entry) => causeOf({ ...failure, ...changes }, [worker, app], entry);
  t.equal(excuse({ client: "held" }), worker);
  t.equal(excuse({ app: app.app }), app);
  t.equal(excuse({}, { backend: "127.0.1.2:80" }), app);
  t.equal(excuse({}, { backend: "127.0.1.3:80" }), undefined);
  t.equal(excuse({ client: "held", isCut: false }), undefined, "a wrong byte");
  t.equal(excuse({ client: "held", ended: 99 }), undefined, "before the death");
  t.equal(excuse({ app: app.app, began: 111 }), undefined, "after it");
  t.equal(wasTurnedAway({ ...failure, isRefused: true }), true);
  t.equal(wasTurnedAway({ ...failure, isRefused: true }, { backend: "127.0.1.3:80" }), false, "an app saw it");
});
