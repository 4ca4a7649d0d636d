// Writes a request's line in the access log.
import type { Filter } from "../proxy/filter.js";
import { unsentLines } from "../proxy/header-rules.js";
import type { Proxy } from "../proxy/proxy.js";

export default (proxy: Proxy): Filter => ({
  isOn: () => proxy.accessLog !== null,

  onLog(context, ending) {
    context.sentLines ||= unsentLines(context);
    proxy.accessLog?.recordRequest(context, ending);
  },
});
