// Workers import only types from here: the values bring zod with them.
import { type DeclaredValues, defaultValues } from "./declarations.js";

export { EXTRA_LOG_FIELDS } from "./settings/logging.js";
export type { ErrorPages } from "./values.js";

type Declared = DeclaredValues["proxy"];

/** All that a worker needs in order to proxy: the `proxy` part of each section, and what `proxySettings` works out. */
export interface ProxySettings extends Declared {
  /** The port that plain requests are redirected to, if they are. */
  httpsRedirectPort: number | null;
  /** The value of `Strict-Transport-Security`. */
  hsts: string | null;
}

export type AccessLogSettings = Declared["log"];
export type AccessLogFormat = AccessLogSettings["format"];
export type ForwardedProto = Declared["forwardedProto"];
export type GzipSettings = Declared["gzip"];
export type RouteServiceSettings = Declared["routeServices"];
export type StickySettings = Declared["sticky"];
export type Timeouts = Declared["timeouts"];
export type TracingSettings = Declared["tracing"];
export type UpgradeSettings = Declared["upgrade"];

export const DEFAULT_PROXY_SETTINGS: ProxySettings = {
  ...defaultValues().proxy,
  httpsRedirectPort: null,
  hsts: null,
};
