import { randomBytes } from "node:crypto";
import t from "tap";
import { eachTransport } from "../../testkit/transports.js";
import { eventually } from "../../testkit/waiting.js";
import { connect } from "../../testkit/wire.js";
import { openRig, Recorder } from "./rig.js";

/** More than the kernel holds for a peer that is not reading. */
const FLOOD = randomBytes(24 * 1024 * 1024);
const side = ({ link }, early = null) => ({ link, early: early && Buffer.from(early) });

eachTransport(t, async (t, name) => {
  const rig = await openRig(name, { client: 60_000, backend: 300 });
  const { transport } = rig;
  const allClosed = () => eventually(() => transport.openLinks() === 0, "every link to close");
  t.teardown(() => rig.listener.close());
  t.afterEach(allClosed);

  for (const tls of [undefined, "TLSv1.2", "TLSv1.3"]) {
    const over = tls ? `, over ${tls}` : "";

    t.test(`writes keep their order, and close waits for a slow reader${over}`, async (t) => {
      const { link, heard, peer, address, peerPort } = await rig.client(tls);
      t.same([address, peerPort], ["127.0.0.1", peer.socket.localPort]);
      peer.pause();
      link.writeText("caf\xe9");
      link.write(FLOOD, 1, FLOOD.length);
      link.writeText("end");
      await heard.saw("blocked");
      link.close();
      peer.resume();
      t.equal(await peer.read(4), "caf\xe9");
      t.ok((await peer.readBytes(FLOOD.length - 1)).equals(FLOOD.subarray(1)));
      t.same([await peer.readToEnd(), peer.ending], ["end", "fin"]);
    });

    t.test(`a link that has heard a FIN can still be written to${over}`, async (t) => {
      const { link, heard, peer } = await rig.client(tls);
      peer.end("last");
      await heard.saw("end");
      t.equal(heard.text, "last");
      link.writeText("reply");
      link.close();
      t.equal(await peer.readToEnd(), "reply");
    });

    t.test(`a relay moves exactly its count, and what follows comes as data${over}`, async (t) => {
      const [client, backend] = [await rig.client(tls), await rig.backend()];
      const body = FLOOD.subarray(0, 3_000_001);
      client.heard.onNextData = () => client.link.relay(backend.link, body.length);
      client.peer.write("<");
      await client.heard.received(1);
      client.peer.write(body, ">");
      t.ok((await backend.peer.readBytes(body.length)).equals(body));
      t.equal(await client.heard.received(2), "<>");
      t.same(client.heard.events, [`relayed ${body.length}`]);
      for (const { link } of [client, backend]) link.close();
      t.equal(await backend.peer.readToEnd(), "");
    });

    t.test(`a tunnel passes early bytes, each FIN, and sums itself up${over}`, async (t) => {
      const [client, backend] = [await rig.client(tls), await rig.backend()];
      transport.join(side(client, [0x81]), side(backend, [0x89, 0]), { group: 3, hasFrames: true, note: "the note" });
      client.peer.end("\x81\0\0\0\0a\x88\x82\x01\x01\0\0\x02\xe8");
      t.equal(await backend.peer.readToEnd(), "\x81\x81\0\0\0\0a\x88\x82\x01\x01\0\0\x02\xe8");
      t.equal(transport.tunnels.size, 1);
      const traffic = transport.tunnels.takeTraffic().filter(({ group }) => group === 3);
      t.same(traffic, [{ group: 3, bytesIn: 15, bytesOut: 2, framesIn: 2, framesOut: 1 }], "counted while open");
      backend.peer.end("\x88\0");
      t.equal(await client.peer.readToEnd(), "\x89\0\x88\0");
      const counts = { bytesIn: 15, bytesOut: 4, framesIn: 2, framesOut: 2, closeCode: 1001 };
      t.has(await rig.nextSummary(), { note: "the note", endedBy: "client", fault: null, ...counts });
      t.equal(transport.tunnels.size, 0);
      t.has(transport.tunnels.takeTraffic(), [{ bytesIn: 0, bytesOut: 2, framesOut: 1 }], "and only once");
    });

    t.test(`reset is seen as a failure${over}`, async (t) => {
      const { link, peer } = await rig.client(tls);
      // Node would take a reset that came together with the session tickets for a FIN.
      link.writeText("a");
      await peer.read(1);
      link.reset();
      t.equal(await peer.ended(), "reset");
    });
  }

  t.test("a relay waits for its sink, and says how far it got when its source ends", async (t) => {
    const [client, backend] = [await rig.client(), await rig.backend()];
    client.peer.pause();
    backend.heard.onNextData = () => backend.link.relay(client.link, 2 ** 33);
    backend.peer.write("<");
    await backend.heard.received(1);
    backend.peer.end(FLOOD);
    await eventually(() => backend.link.relayProgress().moved > 0, "the relay to start");
    t.ok(backend.link.relayProgress().moved < FLOOD.length);
    client.peer.resume();
    t.ok((await client.peer.readBytes(FLOOD.length)).equals(FLOOD));
    await backend.heard.saw("end");
    t.same(backend.heard.events, ["connect", `relayed ${FLOOD.length}`, "end"]);
    for (const { link } of [client, backend]) link.close();
  });

  t.test("a paused link is silent until it is resumed", async (t) => {
    const [paused, other] = [await rig.client(), await rig.client()];
    paused.link.pause();
    await paused.peer.write("held");
    await other.peer.write("later");
    await other.heard.received(5);
    t.equal(paused.heard.text, "");
    paused.link.resume();
    t.equal(await paused.heard.received(4), "held");
    for (const { link } of [paused, other]) link.close();
  });

  t.test("a backend's answer is delivered before the reset that a write runs into", async (t) => {
    const { link, heard, peer } = await rig.backend();
    link.pause();
    peer.socket.write("answer");
    peer.reset();
    link.write(FLOOD, 0, 1 << 20);
    link.resume();
    t.equal(await heard.saw("fault"), "fault ECONNRESET");
    t.equal(heard.text, "answer");
    t.notOk(heard.events.includes("end"));
  });

  t.test("a reset that comes with data is no clean end", async (t) => {
    const { heard, peer } = await rig.backend();
    peer.socket.write("part");
    peer.reset();
    t.equal(await heard.saw("fault"), "fault ECONNRESET");
    t.same([heard.text, heard.events.includes("end")], ["part", false]);
  });

  t.test("a reset that comes with the end of a handshake is found when the link is written to", async (t) => {
    rig.secures = true;
    const peer = await connect({ port: rig.port, tls: { ca: rig.ca, servername: "localhost" } });
    await peer.write("!");
    peer.reset();
    const { link, heard } = await rig.nextArrival();
    await eventually(() => heard.events.length > 0, "its end");
    link.write(FLOOD, 0, FLOOD.length);
    await t.resolves(heard.saw("fault"));
  });

  t.test("a peer that reads nothing is a fault, and holds no closed link open", async (t) => {
    const [open, closed] = [await rig.backend(), await rig.backend()];
    for (const { link, peer } of [open, closed]) {
      peer.pause();
      link.write(FLOOD, 0, FLOOD.length);
    }
    closed.link.close();
    t.equal(await open.heard.saw("fault"), "fault STALLED");
  });

  t.test("a lingering link gets its last bytes to a peer that is still sending", async (t) => {
    const { link, peer } = await rig.client();
    link.pause();
    const sent = peer.write(FLOOD);
    link.writeText("no");
    link.linger();
    t.same([await sent, await peer.readToEnd(), peer.ending], [true, "no", "fin"]);
    peer.close();
  });

  t.test("a reset on either side ends a tunnel", async (t) => {
    for (const party of ["client", "backend"]) {
      const ends = { client: await rig.client(), backend: await rig.backend() };
      transport.join(side(ends.client), side(ends.backend), { group: 0, hasFrames: false, note: "" });
      ends[party].peer.reset();
      t.has(await rig.nextSummary(), { endedBy: party, fault: "ECONNRESET" });
      for (const { peer } of Object.values(ends)) await peer.ended().then(() => peer.close());
    }
  });

  t.test("a failed connect is reported later, never from inside the call", async (t) => {
    const heard = new Recorder();
    transport.connect("127.0.0.2", rig.port, heard, null);
    t.same(heard.events, []);
    t.equal(await heard.saw("fault"), "fault ECONNREFUSED");
  });

  t.test("bytes that are not TLS fail that link", async (t) => {
    rig.secures = true;
    const peer = await connect({ port: rig.port });
    peer.write("\x16\x03\x01\0\x05hello", Buffer.alloc(100));
    t.equal(await (await rig.nextArrival()).heard.saw("fault"), "fault TLS_FAILED");
    peer.close();
  });

  t.test("an exception goes to the handler that threw it", async (t) => {
    const [thrower, other] = [await rig.client(), await rig.client()];
    thrower.heard.onNextData = () => {
      throw new Error("oops");
    };
    for (const { peer } of [thrower, other]) peer.write("x");
    t.same([await thrower.heard.saw("exception"), await other.heard.received(1)], ["exception oops", "x"]);
    for (const { link } of [thrower, other]) link.close();
  });

  t.test("a listener that is not accepting leaves connections waiting", async (t) => {
    const witness = await rig.client();
    rig.listener.setAccepting(false);
    const waiting = await connect({ port: rig.port });
    witness.peer.write("a");
    await witness.heard.received(1);
    t.same(rig.arrivals, []);
    rig.listener.setAccepting(true);
    const { link, peerPort } = await rig.nextArrival();
    t.equal(peerPort, waiting.socket.localPort);
    for (const one of [link, witness.link]) one.close();
  });
});
