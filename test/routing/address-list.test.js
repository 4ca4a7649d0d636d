import { BlockList } from "node:net";
import fc from "fast-check";
import t from "tap";
import { AddressList } from "#lib/routing/address-list";

const familyOf = (address) => (address.includes(":") ? "ipv6" : "ipv4");
const v4 = fc.array(fc.constantFrom(0, 1, 127, 128, 255), { minLength: 4, maxLength: 4 }).map((all) => all.join("."));
const v6 = fc.oneof(
  fc.constantFrom("::", "::1", "fe80::1"),
  v4.map((address) => `::ffff:${address}`),
);
const range = fc.oneof(fc.tuple(v4, fc.nat(32)), fc.tuple(v4), fc.tuple(v6, fc.nat(128)), fc.tuple(v6));

t.test("it agrees with Node's BlockList", async (t) => {
  const agrees = (ranges, address) => {
    const expected = new BlockList();
    for (const [start, bits] of ranges) {
      if (bits === undefined) expected.addAddress(start, familyOf(start));
      else expected.addSubnet(start, bits, familyOf(start));
    }
    const list = new AddressList(ranges.map((parts) => parts.join("/")));
    return list.includes(address) === expected.check(address, familyOf(address));
  };
  const property = fc.property(fc.array(range, { maxLength: 3 }), fc.oneof(v4, v6), agrees);
  t.doesNotThrow(() => fc.assert(property, { seed: 1, numRuns: 3000 }));
});
