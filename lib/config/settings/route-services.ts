import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const routeServices = {
  proxy: {
    routeServices: {
      secret: setting("route_services.secret", kinds.password, null, {
        help: "Signs requests to route services, which are off without it.",
      }),
      previousSecret: setting("route_services.previous_secret", kinds.password, null, {
        help: "Still accepted while a new secret is rolled out.",
      }),
      timeout: setting("route_services.timeout", kinds.timeout, 60_000, { help: "How long a signature is valid." }),
      recommendHttps: setting("route_services.recommend_https", kinds.onOrOff, false, {
        help: "`X-CF-Forwarded-Url` says `https`.",
      }),
      strict: setting("route_services.strict", kinds.onOrOff, false, {
        help: "Check signatures on routes with no service too.",
      }),
      hairpin: setting("route_services.hairpin", kinds.onOrOff, false, {
        help: "Serve a service's URL from the route table, when it is there.",
      }),
      webSockets: setting("route_services.websockets", kinds.onOrOff, true, {
        help: "Send WebSockets through the service. `false` refuses them.",
      }),
      attempts: setting("route_services.attempts", kinds.integer(1, 100), 3, { help: "Tries at a service." }),
      verify: setting("route_services.verify", kinds.onOrOff, true, { help: "Check the service's certificate." }),
    },
  },
  backendTls: {
    serviceCert: setting("route_services.cert", kinds.pem, null, {
      help: "The certificate that the router shows to services. They are never shown `backend_tls.cert`.",
    }),
    serviceKey: setting("route_services.key", kinds.pem, null, {
      help: "The key of `route_services.cert`, if it is in another file.",
    }),
  },
};
