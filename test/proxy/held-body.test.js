import t from "tap";
import { HeldBody } from "#lib/proxy/held-body";

t.test("a body is held in 256 pieces at most, however small", async (t) => {
  const body = new HeldBody();
  const tooLong = Array.from({ length: 257 }, () => (body.add(Buffer.of(1), 0, 1), body.isTooLong));
  t.equal(tooLong.indexOf(true), 256);
});
