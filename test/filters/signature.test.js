import { createCipheriv } from "node:crypto";
import t from "tap";
import { keyOf, seal, unseal } from "#lib/filters/route-service/signature";

const NONCE = Buffer.from("AAECAwQFBgcICQoL", "base64");
const NOTE = { url: "https://a.test/", time: Date.UTC(2025, 0, 1) };
/** What gorouter makes of that note and nonce, with the secret `secret`. */
const KNOWN = {
  metadata: "eyJub25jZSI6IkFBRUNBd1FGQmdjSUNRb0wifQ==",
  signature:
    "Q_42M2d52V2qyBT9yMikLROWBLPtHLMdhBZ1MmtDW859sxeh0Sc23-UDyuzHtYqg2HmQB4ROdE6iee4YTS5OwFqrzfxU-c6gG-VuBB-wmpcZrsvCSj_rNp52lg==",
};

function sealText(text) {
  const cipher = createCipheriv("aes-128-gcm", keyOf("secret"), NONCE);
  const signature = Buffer.concat([cipher.update(text), cipher.final(), cipher.getAuthTag()]).toString("base64url");
  return { ...KNOWN, signature };
}

t.test("the known example, both ways", async (t) => {
  t.equal(keyOf("secret").toString("hex"), "1f2b6e613f704b5c5602c46ba1ab02a7");
  t.strictSame(seal(NOTE, "secret", NONCE), KNOWN);
  t.strictSame(unseal(KNOWN, "secret"), NOTE);
});

t.test("times and escapes as Go writes them", async (t) => {
  const text = '{"forwarded_url":"http://a.test/?a\\u0026b","requested_time":"2025-01-01T02:00:00.123456789+02:00"}';
  t.strictSame(unseal(sealText(text), "secret"), { url: "http://a.test/?a&b", time: NOTE.time + 123 });
});

t.test("anything else is refused", async (t) => {
  const bytes = Buffer.from(KNOWN.signature, "base64url");
  const damaged = [...bytes.keys()].flatMap((at) => [
    bytes.subarray(0, at),
    Buffer.from(bytes).fill(~bytes[at], at, at + 1),
  ]);
  const seals = [
    ...damaged.map((signature) => ({ ...KNOWN, signature: signature.toString("base64url") })),
    ...["", "null", '{"nonce":""}', '{"nonce":7}'].map((text) => ({ ...KNOWN, metadata: btoa(text) })),
    ...["null", "{}", '{"forwarded_url":"http://a.test/","requested_time":"1"}'].map(sealText),
  ];
  t.strictSame(
    seals.filter((one) => unseal(one, "secret") !== null),
    [],
  );
  t.equal(unseal(KNOWN, "other"), null);
});
