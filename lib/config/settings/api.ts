import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const api = {
  api: {
    port: setting("api.port", kinds.port, null, {
      help: "Port of the API, which is off without one.",
      appliedBy: "restart",
    }),
    bind: setting("api.bind", kinds.address, "127.0.0.1", {
      help: "IP address of the API. Any but loopback needs `api.tls_cert`.",
      appliedBy: "restart",
    }),
    token: setting("api.token", kinds.bearerToken, null, {
      help: "The bearer token that every call must have, of 32 characters or more.",
    }),
    tlsCert: setting("api.tls_cert", kinds.pem, null, { help: "The certificate of `api.port`, which turns TLS on." }),
    tlsKey: setting("api.tls_key", kinds.pem, null, { help: "The key of `api.tls_cert`, if it is in another file." }),
  },
};
