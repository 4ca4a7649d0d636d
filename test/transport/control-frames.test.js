import fc from "fast-check";
import t from "tap";
import { clientFrame, OPCODE, serverFrame } from "../../testkit/frames.js";
import { eachTransport } from "../../testkit/transports.js";
import { eventually } from "../../testkit/waiting.js";
import { closeFrame, framesOf, openTunnel, readFrame } from "./tunnel-rig.js";
import { openRig } from "./rig.js";

const NO_PINGS = { interval: 0, timeout: 1 };
const LONG_TIMEOUT = { interval: 1, timeout: 600_000 };
const STRICT = { interval: 1, timeout: 100 };
const FLOOD = serverFrame(Buffer.alloc(24 * 1024 * 1024));

eachTransport(t, async (t, name) => {
  const rig = await openRig(name, { client: 60_000, backend: 60_000 });
  const { tunnels } = rig.transport;
  const beginClose = (reason, count = 1, groups = [1]) => tunnels.beginClose([{ groups, count, reason }])[0];
  t.teardown(() => rig.listener.close());
  t.afterEach(() => {
    tunnels.setPings(NO_PINGS);
    return eventually(() => rig.transport.openLinks() === 0, "every link to close");
  });

  async function finish({ client, backend }) {
    for (const peer of [client, backend]) peer.close();
    return rig.nextSummary();
  }

  async function answerPing(client) {
    const { payload } = await readFrame(client);
    client.write(clientFrame(payload, { opcode: OPCODE.pong }));
  }

  /** Only a client that has once answered is held to it. */
  async function openAnswered(options) {
    const pair = await openTunnel(rig, options);
    tunnels.setPings({ interval: 1, timeout: 800 });
    const { payload } = await readFrame(pair.client);
    tunnels.setPings(NO_PINGS);
    pair.client.write(clientFrame(payload, { opcode: OPCODE.pong }), clientFrame("seen"));
    await readFrame(pair.backend);
    return pair;
  }

  /** A dead client is found only after the others have been looked at as often, so it shows that time enough has passed. */
  async function outliveADeadClient() {
    const witness = await openTunnel(rig);
    await answerPing(witness.client);
    const { closeReason } = await rig.nextSummary();
    for (const peer of [witness.client, witness.backend]) peer.close();
    return [closeReason, tunnels.size];
  }

  for (const tls of [undefined, "TLSv1.3"]) {
    const over = tls ? ", over TLS" : "";

    t.test(`a ping waits for the end of a frame, and only its own answer is kept back${over}`, async (t) => {
      const { client, backend } = await openTunnel(rig, { tls });
      const frame = serverFrame("split");
      backend.write(frame.slice(0, 3));
      await client.read(3);
      tunnels.takePings();
      tunnels.setPings({ ...LONG_TIMEOUT, timeout: 800 });
      await eventually(() => tunnels.takePings() > 0, "a ping to be due");
      tunnels.setPings(NO_PINGS);
      backend.write(frame.slice(3), serverFrame("next"));
      t.equal(await client.read(frame.length - 3), frame.slice(3));
      const ping = await readFrame(client);
      t.has([ping, await readFrame(client)], [{ opcode: OPCODE.ping, masked: false }, { payload: "next" }]);
      const others = clientFrame("12345678", { opcode: OPCODE.pong }) + clientFrame("", { opcode: OPCODE.pong });
      client.end(others, clientFrame(ping.payload, { opcode: OPCODE.pong }), clientFrame("after"));
      t.equal(await backend.readToEnd(), others + clientFrame("after"));
      t.has(await finish({ client, backend }), { framesIn: 3, framesOut: 2, closeReason: null });
    });

    t.test(`a dead client is freed, and its backend told${over}`, async (t) => {
      const { client, backend } = await openAnswered({ tls });
      tunnels.setPings(STRICT);
      t.has(await readFrame(backend), { opcode: OPCODE.close, masked: true, payload: closeFrame(1001) });
      t.equal(await backend.readToEnd(), "");
      await client.ended();
      t.has(await finish({ client, backend }), { endedBy: "router", closeReason: "unanswered", closeCode: 1001 });
    });

    t.test(`a close reaches both sides, after all that the client had sent${over}`, async (t) => {
      const { client, backend } = await openTunnel(rig, { tls });
      t.same(beginClose("drain"), { closed: 1, left: 0 });
      const answer = { opcode: OPCODE.close };
      client.write(clientFrame("on its way"), clientFrame(closeFrame(1000), answer));
      backend.write(serverFrame("too late"));
      t.has(await readFrame(backend), { payload: "on its way" });
      t.has(await readFrame(backend), { opcode: OPCODE.close, masked: true, payload: closeFrame(1012) });
      backend.write(serverFrame(closeFrame(1000), answer));
      t.same([await client.readToEnd(), await backend.readToEnd()], [serverFrame(closeFrame(1012), answer), ""]);
      t.has(await finish({ client, backend }), { endedBy: "router", closeReason: "drain", closeCode: 1012 });
    });
  }

  t.test("peers that answer nothing are closed all the same, and only as many as were ordered", async (t) => {
    const pairs = [await openTunnel(rig), await openTunnel(rig), await openTunnel(rig, { group: 2 })];
    t.same(beginClose("stop"), { closed: 1, left: 1 });
    t.same(beginClose("stop", 5), { closed: 1, left: 0 });
    for (const { client, backend } of pairs.slice(0, 2)) {
      for (const peer of [client, backend]) t.has(framesOf(await peer.readToEnd()), [{ payload: closeFrame(1001) }]);
    }
    t.equal(pairs[2].client.unread, "");
    for (const pair of pairs) await finish(pair);
  });

  t.test("a client whose own close the backend ignores gets the router's", async (t) => {
    const { client, backend } = await openTunnel(rig);
    const goodbye = clientFrame(closeFrame(1000), { opcode: OPCODE.close });
    client.write(goodbye);
    await backend.read(goodbye.length);
    beginClose("drain");
    t.equal(await client.readToEnd(), serverFrame(closeFrame(1012), { opcode: OPCODE.close }));
    t.equal(await backend.readToEnd(), "");
    t.has(await finish({ client, backend }), { endedBy: "client", closeCode: 1000 });
  });

  t.test("a peer that half-closes and is then gone is freed, though the other says nothing", async (t) => {
    for (const [gone, left] of [
      ["client", "backend"],
      ["backend", "client"],
    ]) {
      const pair = await openTunnel(rig);
      pair[gone].end();
      await pair[left].ended();
      pair[gone].reset();
      t.has(await rig.nextSummary(), { endedBy: gone });
      pair[left].close();
    }
  });

  t.test("a link that is blocked when it is joined holds the other back", async (t) => {
    const [client, backend] = [await rig.client(), await rig.backend()];
    backend.peer.pause();
    backend.link.write(Buffer.alloc(FLOOD.length), 0, FLOOD.length);
    await backend.heard.saw("blocked");
    const side = ({ link }) => ({ link, early: null });
    rig.transport.join(side(client), side(backend), { group: 1, hasFrames: true, note: "" });
    tunnels.takeTraffic();
    client.peer.write(clientFrame("waits"));
    tunnels.setPings(STRICT);
    t.same(await outliveADeadClient(), ["unanswered", 1]);
    tunnels.setPings(NO_PINGS);
    t.notOk(tunnels.takeTraffic().some(({ bytesIn }) => bytesIn > 0));
    backend.peer.resume();
    await backend.peer.readBytes(FLOOD.length);
    t.has(await readFrame(backend.peer), { payload: "waits" });
    await finish({ client: client.peer, backend: backend.peer });
  });

  t.test("a client that the router has paused is not dead", async (t) => {
    const { client, backend } = await openAnswered();
    backend.pause();
    client.write(clientFrame(Buffer.alloc(FLOOD.length)));
    await eventually(() => tunnels.takeTraffic().length === 0 && client.socket.writableLength > 0, "a blockage");
    tunnels.setPings({ interval: 300, timeout: 300 });
    t.same(await outliveADeadClient(), ["unanswered", 1]);
    tunnels.setPings(NO_PINGS);
    backend.resume();
    await backend.readBytes(FLOOD.length);
    await finish({ client, backend });
  });

  t.test("a client that has never answered is kept, and pinged again, even while it reads nothing", async (t) => {
    const [reading, stuck] = [await openTunnel(rig), await openTunnel(rig)];
    stuck.client.pause();
    stuck.backend.write(FLOOD);
    tunnels.setPings(STRICT);
    t.same(await outliveADeadClient(), ["unanswered", 2]);
    for (let pings = 0; pings < 3; pings++) t.has(await readFrame(reading.client), { opcode: OPCODE.ping });
    reading.client.write(clientFrame("still here"));
    t.has(await readFrame(reading.backend), { payload: "still here" });
    for (const pair of [reading, stuck]) t.has(await finish(pair), { closeReason: null });
  });

  t.test("a client that has answered, and reads nothing of a flood, is dead", async (t) => {
    const { client, backend } = await openAnswered();
    client.pause();
    backend.write(FLOOD);
    tunnels.setPings(STRICT);
    t.has(await rig.nextSummary(), { closeReason: "unanswered" });
    for (const peer of [client, backend]) peer.close();
  });

  t.test("what is not frames is never written into", async (t) => {
    const pairs = [await openTunnel(rig, { hasFrames: false }), await openTunnel(rig), await openTunnel(rig)];
    pairs[1].backend.write("SSH-2.0");
    pairs[2].client.write(serverFrame("not masked"));
    await Promise.all([pairs[1].client.read(7), pairs[2].backend.read(12)]);
    tunnels.setPings(STRICT);
    t.same(await outliveADeadClient(), ["unanswered", 3]);
    beginClose("stop", 3);
    for (const pair of pairs) {
      t.same([await pair.client.readToEnd(), await pair.backend.readToEnd()], ["", ""]);
      await finish(pair);
    }
  });

  t.test("both ends read the original frames, wherever bytes are cut and pings fall", async (t) => {
    const payload = fc.tuple(fc.constantFrom(0, 1, 8, 125), fc.constantFrom("\x88", "\x89", "\x8a"));
    const frame = fc.tuple(payload, fc.constantFrom(0, 1, 2, 9, 10), fc.constantFrom(1, 2, 600));
    const stream = fc.record({
      frames: fc.array(frame, { minLength: 1, maxLength: 12 }),
      cuts: fc.array(fc.constantFrom(1, 2, 5, 13, 200, 30_000), { minLength: 4, maxLength: 4 }),
    });
    const wireOf = ({ frames }, write) =>
      frames.map(([[size, byte], opcode, times]) => write(byte.repeat(opcode < 8 ? size * times : size), { opcode }));

    /** Sends four pieces, each once the router has been round again, and then the rest. */
    async function dribble(peer, frames, cuts) {
      let wire = frames.join("");
      for (const cut of cuts) {
        peer.write(wire.slice(0, cut));
        wire = wire.slice(cut);
        await nextPings();
      }
      peer.write(wire);
    }

    const cases = fc.sample(fc.tuple(stream, stream), { seed: 6455, numRuns: 60 });
    const pairs = [];
    for (const backend of await Promise.all(cases.map(() => rig.backend())))
      pairs.push(await openTunnel(rig, { backend }));
    const metronome = await openTunnel(rig);
    let beat = null;
    const nextPings = () =>
      (beat ??= readFrame(metronome.client).then(({ payload }) => {
        beat = null;
        metronome.client.write(clientFrame(payload, { opcode: OPCODE.pong }));
      }));
    tunnels.setPings({ interval: 1, timeout: 600_000 });

    let pings = 0;
    const converse = async ([up, down], index) => {
      const { client, backend } = pairs[index];
      const [upFrames, downFrames] = [wireOf(up, clientFrame), wireOf(down, serverFrame)];
      const sending = dribble(backend, downFrames, down.cuts);
      const [heard, answers] = [[], []];
      while (heard.length < downFrames.length || answers.length === 0) {
        const { wire, opcode, payload } = await readFrame(client);
        const isRouters = opcode === OPCODE.ping && wire !== downFrames[heard.length];
        if (isRouters) answers.push(clientFrame(payload, { opcode: OPCODE.pong }));
        else heard.push(wire);
      }
      pings += answers.length;
      await Promise.all([sending, dribble(client, upFrames.toSpliced(index % 2, 0, ...answers), up.cuts)]);
      client.end();
      return heard.join("") === downFrames.join("") && (await backend.readToEnd()) === upFrames.join("");
    };
    t.same(await Promise.all(cases.map(converse)), Array(cases.length).fill(true));
    t.ok(pings >= cases.length);
    for (const pair of [...pairs, metronome]) await finish(pair);
  });
});
