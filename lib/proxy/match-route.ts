import type { RequestHead } from "../protocols/http/message.js";
import { hostKey } from "../routing/route-key.js";
import { Route } from "../routing/route.js";
import type { Client } from "./client.js";
import { Refusal } from "./failures.js";
import { instanceTarget } from "./instance-target.js";
import type { Proxy } from "./proxy.js";

/** The placeholder in the plan of a request that matches no route. */
export const NO_ROUTE = new Route("", []);

export function matchRoute({ table, settings }: Proxy, request: RequestHead, client: Client): Route | Refusal {
  const { host, target, fields } = request;
  if (host === "" || (settings.refuseClientHost && namesItself(host, client))) return new Refusal("empty_host");
  const route = table.match(host, target);
  if (route === "ambiguous") return new Refusal("ambiguous_path");
  if (route !== null) return route;
  const instance = instanceTarget(fields);
  return instance instanceof Refusal ? instance : (instance?.absent ?? new Refusal("unknown_route"));
}

function namesItself(authority: string, { address }: Client): boolean {
  const host = hostKey(authority);
  return host === address || (host.startsWith("[") && host.slice(1, -1) === address);
}
