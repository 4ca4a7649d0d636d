import t from "tap";
import { ScriptTunnels } from "#lib/transport/script-tunnels";
import { onEveryTick } from "#lib/base/ticks";
import { eventually } from "../../testkit/waiting.js";

t.test("an old tunnel is pinged, though new ones come faster than they are looked at", async (t) => {
  const tunnels = new ScriptTunnels(() => {});
  const ignore = () => {};
  /** Returns its client's end. Real sockets could not be replaced between every two ticks. */
  function join(write = ignore) {
    const [client, backend] = [write, ignore].map((write) => ({
      link: { write, resume: ignore, close: ignore, linger: ignore },
      early: null,
    }));
    tunnels.join(client, backend, { group: 1, hasFrames: true, note: "" });
    return client.link;
  }

  const written = [];
  join((bytes) => written.push(bytes[0]));
  let brief = [];
  onEveryTick(() => {
    for (const link of brief) link.handler.onFault("ECONNRESET");
    brief = Array.from({ length: 20 }, () => join());
  });
  tunnels.setPings({ interval: 900, timeout: 600_000 });
  await eventually(() => written.length > 0, "a ping");
  t.same(written, [0x89]);
});
