import { isIPv4 } from "node:net";
import t from "tap";
import { idleAddress } from "../../bench/scenarios/registrations.js";

t.test("each idle route has a loopback address of its own", async (t) => {
  const addresses = Array.from({ length: 200_000 }, (_, index) => idleAddress(index));
  t.equal(new Set(addresses).size, addresses.length);
  t.ok(addresses.every((address) => isIPv4(address) && address.startsWith("127.") && address !== "127.0.0.1"));
});
