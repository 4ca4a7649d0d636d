// Real sockets cannot be made to drain at a chosen moment, so the link here only notes whether it is read.
import { EventEmitter, once } from "node:events";
import t from "tap";
import { DEFAULT_PROXY_SETTINGS } from "#lib/config/settings";
import { Http1Upstream } from "#lib/proxy/upstream/http1-upstream";

t.test("a backend that switches before the request's end is not read until then", async (t) => {
  let isRead = true;
  const link = { pause: () => (isRead = false), resume: () => (isRead = true), setReadSize() {} };
  const events = new EventEmitter();
  const exchange = {
    request: { upgrade: "tcp" },
    downstream: {},
    onSwitchingProtocols: (_head, takeLink) => events.emit("switched", takeLink()),
    onException: (error) => events.emit("error", error),
  };
  const upstream = new Http1Upstream({ proxy: { settings: DEFAULT_PROXY_SETTINGS } }, link, "", [], 0);
  const bytes = Buffer.from("HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\nprompt");
  upstream.serve(exchange, false).onData(bytes, 0, bytes.length);

  upstream.resume();
  t.equal(isRead, false, "not even when the client has caught up with interim responses");
  upstream.sendEnd("");
  const [{ early }] = await once(events, "switched");
  t.same([String(early), isRead], ["prompt", true]);
});
