import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const bus = {
  nats: setting("nats", kinds.natsUrls, [], {
    help:
      "URL of the bus. It is `nats://HOST:PORT` or `tls://HOST:PORT`, with any `USER:PASSWORD@` or `TOKEN@` " +
      "percent-encoded.",
    flag: "nats",
    appliedBy: "restart",
  }),
  bus: {
    maxMessage: setting("bus.max_message", kinds.size(64, 64 * 1024 * 1024), 1024 * 1024, {
      help: "A larger message is dropped.",
      appliedBy: "restart",
    }),
    maxNames: setting("bus.max_names", kinds.count, 10_000, {
      help: "A message with more URIs is dropped.",
      appliedBy: "restart",
    }),
    announceInterval: setting("bus.announce_interval", kinds.timeLimit, 30_000, {
      help: "How often `router.start` is published. With `off`, only on each connection.",
      appliedBy: "restart",
      defaultText: "`30s`, or a third of `route_ttl` if less",
    }),
    expireWhileDown: setting("bus.expire_while_down", kinds.onOrOff, false, {
      help: "Registrations go on ageing while the bus is down.",
      appliedBy: "restart",
    }),
    heartbeat: setting("bus.heartbeat", kinds.timeout, null, {
      help: "The heartbeat that apps are asked for. It is cut to a third of `route_ttl`, with a warning.",
      appliedBy: "restart",
      defaultText: "`20s`, or a third of `route_ttl` if less",
    }),
    backendHttp2: setting("bus.backend_http2", kinds.choice("always", "tls", "never"), "always", {
      help:
        "Where a registration's `protocol: http2` counts: `always`, over `tls` only, or `never`. Elsewhere the " +
        "app gets HTTP/1.1.",
      appliedBy: "restart",
    }),
    backendTls: setting("bus.backend_tls", kinds.onOrOff, true, {
      help: "Use a registration's `tls_port`.",
      appliedBy: "restart",
    }),
    user: setting("bus.user", kinds.user, null, { help: "A user, who outranks one in a URL.", appliedBy: "restart" }),
    password: setting("bus.password", kinds.password, null, {
      help: "The password of `bus.user`.",
      appliedBy: "restart",
    }),
    token: setting("bus.token", kinds.password, null, {
      help: "A token, in place of a user and a password.",
      appliedBy: "restart",
    }),
    credentials: setting("bus.credentials", kinds.pem, null, {
      help: "A file with a JWT and an NKey seed, or with the seed alone; or the text of a `.creds` file.",
      appliedBy: "restart",
    }),
    tls: setting("bus.tls", kinds.onOrOff, false, {
      help: "Require TLS. So does a `tls://` URL, `bus.ca` or `bus.cert`.",
      appliedBy: "restart",
    }),
    ca: setting("bus.ca", kinds.pem, null, {
      help: "PEM authorities of the servers' certificates.",
      appliedBy: "restart",
      defaultText: "those that Node trusts",
    }),
    cert: setting("bus.cert", kinds.pem, null, {
      help: "The certificate that the router shows to the bus.",
      appliedBy: "restart",
    }),
    key: setting("bus.key", kinds.pem, null, {
      help: "The key of `bus.cert`, if it is in another file.",
      appliedBy: "restart",
    }),
  },
  cluster: {
    secret: setting("cluster.secret", kinds.longSecret, null, {
      help: "Routers on one bus that have the same secret share certificates and session tickets, through JetStream.",
      appliedBy: "restart",
    }),
  },
};
