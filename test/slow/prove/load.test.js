import t from "tap";
import { causeOf, wasTurnedAway } from "../../../prove/chaos/verdict.js";
import { BodyCheck, downloadOf } from "../../../prove/load/content.js";
import { FrameReader, FrameWriter } from "../../../prove/load/frames.js";
import { MessageCheck, MessageWriter } from "../../../prove/load/messages.js";
import { ALLOWANCE, keptDescriptors, keptMemory } from "../../../prove/soak/verdict.js";

function messagesOf(id) {
  const frames = new FrameWriter("client");
  const writer = new MessageWriter(id, frames);
  return [[12], [300, 3], [70_000]].map(([length, fragments]) => {
    writer.add(length, fragments);
    return frames.take();
  });
}

function countOf(pieces) {
  const check = new MessageCheck(1);
  const reader = new FrameReader("app", (...frame) => check.add(...frame));
  for (const piece of pieces) reader.add(Buffer.from(piece));
  return check.count;
}

t.test("messages pass however they are cut, and not if one is lost, repeated, damaged or another's", async (t) => {
  const [first, second, third] = messagesOf(1);
  t.equal(countOf([...[...first, ...second].map((byte) => [byte]), third]), 3);
  t.throws(() => countOf([first, third]), /message 1 was due, and 2 came/);
  t.throws(() => countOf([first, first]), /message 1 was due, and 0 came/);
  t.throws(() => countOf([first, second, third.map((byte, at) => (at === 500 ? ~byte : byte))]), /2 is damaged/);
  t.throws(() => countOf(messagesOf(2)), /another WebSocket's/);
});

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
