import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { readAnnouncement, staticAnnouncement } from "#lib/registry/announcement";
import { Forbidden } from "#lib/registry/forbidden";
import { servesSegment } from "#lib/registry/segments";

t.test("link-local addresses are forbidden by default, however they are spelt", async (t) => {
  const forbidden = new Forbidden(DEFAULT_SETTINGS.forbiddenBackends);
  const inside = ["169.254.0.0", "169.254.255.255", "::ffff:169.254.1.1", "::ffff:a9fe:101", "fe80::1", "febf::1"];
  const outside = ["169.253.255.255", "169.255.0.0", "10.0.0.1", "127.0.0.1", "::1", "fec0::1", "0.0.0.0"];
  t.strictSame(
    [...inside, ...outside].filter((ip) => forbidden.hasAddress(ip)),
    inside,
  );
});

t.test("the unspecified address is loopback", async (t) => {
  const forbidden = new Forbidden(["127.0.0.0/8", "::1"]);
  for (const ip of ["0.0.0.0", "::", "::ffff:0:0"]) t.ok(forbidden.hasAddress(ip), ip);
});

t.test("a status port is known by every address that reaches it", async (t) => {
  const loopback = ["127.0.0.1", "0.0.0.0", "::ffff:7f00:1", "::ffff:0:0"];
  const own = ["192.0.2.1", "::ffff:c000:201"];
  const six = ["::1", "::", "2001:db8::1"];
  const all = [...loopback, "127.0.0.2", ...own, ...six, "192.0.2.2", "2001:db8::2"];
  const reaching = {
    "127.0.0.1": loopback,
    "192.0.2.1": own,
    "::1": ["::1", "::"],
    "0.0.0.0": [...loopback, "127.0.0.2", ...own],
    "::": [...loopback, "127.0.0.2", ...own, ...six],
  };
  for (const [address, expected] of Object.entries(reaching)) {
    const forbidden = new Forbidden([], [{ address, port: 8082 }], () => ["192.0.2.1", "2001:db8::1"]);
    t.strictSame(
      all.filter((ip) => forbidden.isStatusPort(ip, 8082)),
      expected,
      address,
    );
    t.notOk(all.some((ip) => forbidden.isStatusPort(ip, 8083)));
  }
});

t.test("only a static route may catch all or lead to a Unix socket", async (t) => {
  const message = { host: "10.0.0.1", port: 80, uris: ["a.test"] };
  for (const fields of [{ uris: ["*"] }, { uris: ["*/a"] }, { host: "unix:/run/a.sock" }]) {
    t.throws(() => readAnnouncement({ ...message, ...fields }, 1), /host/);
  }
  const socket = { host: "unix:/run/A.sock", port: 0 };
  t.match(staticAnnouncement("*/A", socket), { routes: ["*/a"], registration: { address: socket.host } });
  for (const bad of [{ host: "unix:a.sock" }, { host: "unix:/a\nb" }, { ...socket, tls: true }]) {
    t.throws(() => staticAnnouncement("a.test", bad), /unix:\/PATH/);
  }
});

t.test("each mode serves its isolation segments", async (t) => {
  const served = (mode) => [undefined, "ours", "theirs"].filter((one) => servesSegment({ mode, names: ["ours"] }, one));
  t.strictSame(served("all"), [undefined, "ours", "theirs"]);
  t.strictSame(served("segments"), ["ours"]);
  t.strictSame(served("shared-and-segments"), [undefined, "ours"]);
});
