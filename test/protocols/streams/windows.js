// Two engines at a distance. The test moves the clock.
import t from "tap";
import { clock } from "#lib/base/clock";
import { ErrorCode } from "#lib/protocols/streams/errors";
import { FRAME, frame, SETTING, settingsFrame, uint32 } from "../../../testkit/http2-frames.js";
import { Engine } from "../../../testkit/engine.js";
import { KB, MB } from "../../../testkit/payloads.js";

const FIRST_WINDOW = 256 * KB;
const zeros = Buffer.alloc(8 * MB);

class Pair {
  client = new Engine("client");
  server = new Engine("server");

  constructor(roundTrip) {
    this.roundTrip = roundTrip;
    for (let step = 0; step < 2; step++) this.cross();
  }

  /** Half a round trip: what each has sent reaches the other. */
  cross() {
    const [up, down] = [this.client.flush(), this.server.flush()];
    clock.now += this.roundTrip / 2;
    this.server.read(...up);
    this.client.read(...down);
  }

  /** Returns `[sender, reader]` for a new stream's body. */
  open(direction = "upload") {
    const request = this.client.request();
    this.cross();
    const response = this.server.streams.at(-1);
    return direction === "upload" ? [request, response] : [response, request];
  }

  /** Each sender sends what it may, up to `most`, for some round trips. Returns how much each sent in the last. */
  pour(senders, rounds, most = Infinity) {
    let sizes;
    for (let round = 0; round < rounds; round++) {
      sizes = senders.map(({ stream }) => Math.min(stream.sendWindow, most));
      senders.forEach((sender, index) => sender.write(zeros.subarray(0, sizes[index])));
      for (let step = 0; step < 2; step++) this.cross();
    }
    return sizes;
  }
}

const sum = (numbers) => numbers.reduce((total, number) => total + number);

for (const direction of ["upload", "download"]) {
  t.test(`a distant ${direction}'s window grows to 8 MiB in two round trips, and no further`, async (t) => {
    const pair = new Pair(100);
    const [sender, reader] = pair.open(direction);
    const sizes = [1, 2, 3, 4, 5].map(() => pair.pour([sender], 1)[0]);
    t.equal(sizes[0], FIRST_WINDOW);
    t.ok(Math.min(...sizes.slice(2)) >= 4 * MB && Math.max(...sizes) <= 8 * MB, `${sizes}`);
    t.equal(sender.stream.sendWindow + sender.stream.unacknowledged, 8 * MB);
    t.equal(reader.length, sum(sizes));
  });
}

const widthOf = ({ stream }) => stream.sendWindow + stream.unacknowledged;

t.test("a window grows with the round trip", async (t) => {
  const widths = [0.2, 4.5, 16.5].map((roundTrip) => {
    const pair = new Pair(roundTrip);
    const [sender] = pair.open();
    pair.pour([sender], 4);
    return sender.stream.sendWindow;
  });
  t.ok(widths[0] <= FIRST_WINDOW && widths[1] > widths[0] && widths[1] <= MB, `${widths}`);
  t.ok(widths[2] > MB && widths[2] <= 4 * MB);
});

t.test("it does not grow for a sender that it does not hold back", async (t) => {
  const pair = new Pair(100);
  const [sender] = pair.open();
  pair.pour([sender], 50, 10 * KB);
  t.equal(widthOf(sender), FIRST_WINDOW);
});

t.test("it grows only while the reader keeps up", async (t) => {
  const pair = new Pair(100);
  const [sender, reader] = pair.open();
  reader.stream.pause();
  t.strictSame([pair.pour([sender], 5), reader.length], [[0], 0]);

  reader.onData = (_bytes, start, end) => {
    reader.length += end - start;
    reader.stream.pause();
  };
  for (let round = 0; round < 40; round++) {
    reader.stream.resume();
    pair.pour([sender], 1);
  }
  t.ok(reader.length > FIRST_WINDOW, "a piece was read in each round trip");
  t.equal(widthOf(sender), FIRST_WINDOW);
});

t.test("a connection's windows grow by 16 MiB in all, which comes back however a stream ends", async (t) => {
  const pair = new Pair(100);
  const endings = {
    "its end": (sender, reader) => [sender, reader].forEach(({ stream }) => stream.end("")),
    "the sender's reset": (sender) => sender.stream.reset(8),
    "the reader's reset": (_sender, reader) => reader.stream.reset(8),
    "the next streams": () => {},
  };
  for (const [name, end] of Object.entries(endings)) {
    const streams = Array.from({ length: 6 }, () => pair.open());
    const senders = streams.map(([sender]) => sender);
    pair.pour(senders, 2);
    for (const [, reader] of streams) reader.stream.pause();
    const held = senders.map(({ stream }) => stream.sendWindow);
    t.ok(sum(held) > 8 * MB && sum(held) <= 16 * MB + 6 * FIRST_WINDOW, `${sum(held)} may be sent before ${name}`);
    t.equal(pair.server.session.windowBudget, 0);
    for (const [sender, reader] of streams) {
      reader.stream.resume();
      end(sender, reader);
    }
    pair.pour([], 1);
  }
});

t.test("SETTINGS that make a stream's window overflow end the connection", async (t) => {
  const pair = new Pair(1);
  const [, { stream }] = pair.open();
  pair.server.read(
    frame(FRAME.windowUpdate, 0, stream.id, uint32(1)),
    settingsFrame({ [SETTING.window]: 2 ** 31 - 2 }),
  );
  t.equal(stream.sendWindow, 2 ** 31 - 1);
  const overflow = () => pair.server.read(settingsFrame({ [SETTING.window]: 2 ** 31 - 1 }));
  t.throws(overflow, { code: ErrorCode.FLOW_CONTROL_ERROR });
});
