// Answers a balancer's health probe on the proxy's own ports, as `/health` would.
import { STATUS_CODES } from "node:http";
import { Field } from "../protocols/http/known-fields.js";
import type { Filter } from "../proxy/filter.js";
import { contentLines, type OwnResponse } from "../proxy/own-response.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: () => proxy.settings.probe.userAgent !== "",

  onRequest(context) {
    const { fields, host } = context.request;
    const { userAgent, hostless } = proxy.settings.probe;
    if (!fields.has(Field.UserAgent) || !fields.mentions(userAgent)) return;
    if (fields.get(Field.UserAgent) !== userAgent || (hostless && host !== "")) return;
    context.route = null;
    return healthResponse(proxy.isHealthy);
  },
});

function healthResponse(isHealthy: boolean): OwnResponse {
  const status = isHealthy ? 200 : 503;
  const lines = `${contentLines("plain")}Cache-Control: private, max-age=0\r\nExpires: 0\r\n`;
  const body = Buffer.from(isHealthy ? "ok\n" : "not ready\n");
  return { status, reason: STATUS_CODES[status] ?? "", lines, body, cause: "probe" };
}
