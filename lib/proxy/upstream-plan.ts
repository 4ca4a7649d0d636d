import type { ProxySettings, Timeouts } from "../config/settings.js";
import type { FieldLines } from "../protocols/http/fields.js";
import type { RequestHead } from "../protocols/http/message.js";
import type { Endpoint } from "../routing/backend.js";
import type { Filter, Route } from "../routing/route.js";
import type { Pin } from "./sticky.js";

const NO_NAMES: readonly string[] = [];

export const enum RouteServiceHop {
  Direct,
  ToService,
  FromService,
}

/** Where a request that has been let in is to go, in what form, and within which limits. */
export class UpstreamPlan {
  leg = RouteServiceHop.Direct;
  /** Which of the route's endpoints the client asked for. */
  fits: Filter = null;
  instanceIndex: string | undefined = undefined;
  pin: Pin | null = null;
  /** A route service on the network, which stands in for the route's endpoints. */
  outside: Endpoint | null = null;
  /** Fields that this course takes from the request, in lower case, and those that it adds. */
  droppedNames = NO_NAMES;
  addedLines: FieldLines = "";
  timeouts: Timeouts;
  /** The whole of one try. 0 for none. */
  attemptLimit: number;
  /** 0 for none. */
  bodyLimit: number;

  constructor(
    public route: Route,
    /** As the backend is to see it. */
    public request: RequestHead,
    { timeouts, limits }: ProxySettings,
  ) {
    const { rules } = route.options;
    this.timeouts = rules?.timeouts ? { ...timeouts, ...rules.timeouts } : timeouts;
    const byProtocol = request.protocol.startsWith("HTTP/1") ? timeouts.attemptHttp1 : timeouts.attemptHttp2;
    this.attemptLimit = rules?.timeouts?.attempt ?? byProtocol ?? timeouts.attempt;
    this.bodyLimit = rules?.requestBody ?? limits.requestBody;
  }
}
