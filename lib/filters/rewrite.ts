// Changes the host and the path that the app sees. What is taken from the request, the app is told in the usual field.
import { Refusal } from "../proxy/failures.js";
import type { Filter } from "../proxy/filter.js";
import type { Proxy } from "../proxy/proxy.js";
import { entryUriOf, RouteServiceHop } from "../proxy/upstream-plan.js";
import { climbsOut } from "../routing/dot-segments.js";
import { prefixOf, withoutPort } from "../routing/route-key.js";

export default (proxy: Proxy): Filter => ({
  isOn: (options) =>
    options !== null &&
    (proxy.settings.stripHostPort || options.rules?.host !== undefined || Boolean(options.rules?.stripPrefix)),

  onRequest({ client }, plan) {
    if (plan.hop === RouteServiceHop.ToService) return;
    const { stripPrefix, host } = plan.options.rules ?? {};
    const request = (plan.request = { ...plan.request });
    const told = (name: string): string | null => (client.isTrusted ? request.fields.named(name) : null);
    if (host !== undefined && told("x-forwarded-host") === null)
      plan.addedLines += `X-Forwarded-Host: ${request.host}\r\n`;
    request.host = host ?? (proxy.settings.stripHostPort ? withoutPort(request.host) : request.host);
    if (!stripPrefix) return;

    const prefix = prefixOf(entryUriOf(plan, "stripPrefix"), request.target);
    if (prefix === "") return;
    const rest = request.target.slice(prefix.length);
    request.target = rest.startsWith("/") ? rest : `/${rest}`;
    plan.replaceFields(["x-forwarded-prefix"], `X-Forwarded-Prefix: ${told("x-forwarded-prefix") ?? ""}${prefix}\r\n`);
    return climbsOut(request.target.split("?", 1)[0]) ? new Refusal("ambiguous_path") : undefined;
  },

  *describe(_context, plan) {
    const { stripPrefix, host } = plan.options.rules ?? {};
    if (stripPrefix)
      yield {
        setting: `strip_prefix of ${entryUriOf(plan, "stripPrefix")}`,
        does: "takes the route's path off",
        stops: false,
      };
    if (host !== undefined)
      yield { setting: `host of ${entryUriOf(plan, "host")}`, does: `sets Host to ${host}`, stops: false };
  },
});
