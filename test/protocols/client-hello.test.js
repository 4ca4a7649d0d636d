import t from "tap";
import { readClientHello } from "#lib/protocols/client-hello";
import { inRecords, recordHello } from "../../testkit/wire.js";

t.test("a hello gives the same name and protocols however it is cut", async (t) => {
  const whole = await recordHello("Shop.Test.", ["h2", "http/1.1"]);
  const wanted = { serverName: "shop.test", protocols: ["h2", "http/1.1"] };
  for (const bytes of [whole, inRecords(whole, 100), inRecords(whole, 40)]) {
    const early = Array.from(bytes.keys(), (length) => readClientHello(bytes.subarray(0, length)));
    t.strictSame([...new Set(early)], ["incomplete"]);
    t.strictSame(readClientHello(bytes), wanted);
    t.strictSame(readClientHello(Buffer.concat([bytes, Buffer.of(20, 3, 3, 0, 1, 1, 23)])), wanted, "with more behind");
  }
  t.strictSame(readClientHello(await recordHello()), { serverName: "", protocols: [] });
});

t.test("what is no hello, or passes a bound, is unreadable", async (t) => {
  const whole = await recordHello("shop.test");
  const rows = {
    text: Buffer.from("GET / HTTP/1.1\r\n"),
    "another message": Buffer.of(22, 3, 1, 0, 4, 2, 0, 0, 0),
    "a huge hello": Buffer.of(22, 3, 1, 0, 4, 1, 1, 0, 0),
    "an alert in the middle": Buffer.concat([inRecords(whole, 100).subarray(0, 105), Buffer.of(21)]),
    "too many records": inRecords(whole, 1),
    "too many bytes": Buffer.concat([whole, Buffer.alloc(16 * 1024, 23)]),
  };
  for (const [name, bytes] of Object.entries(rows)) t.equal(readClientHello(bytes), "unreadable", name);
});

t.test("a damaged hello throws nothing", async (t) => {
  const whole = await recordHello("shop.test", ["h2"]);
  t.doesNotThrow(() => {
    for (const at of whole.keys())
      for (const byte of [0, 1, 255]) readClientHello(Buffer.from(whole).fill(byte, at, at + 1));
  });
});
