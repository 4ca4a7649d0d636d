import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const status = {
  status: {
    bind: setting("status.bind", kinds.address, "127.0.0.1", {
      help: "IP address of the status server and the dashboard.",
      flag: "status-bind",
      appliedBy: "restart",
    }),
    port: setting("status.port", kinds.port, 8082, {
      help: "Port of the status server and the dashboard.",
      flag: "status-port",
      appliedBy: "restart",
    }),
    http: setting("status.http", kinds.onOrOff, true, { help: "Serve `status.port`.", appliedBy: "restart" }),
    healthOnly: setting("status.health_only", kinds.onOrOff, false, {
      help: "`status.port` answers only health checks, and leaves the rest to `status.routes_port`.",
      appliedBy: "restart",
    }),
    user: setting("status.user", kinds.user, null, {
      help:
        "User for the status server. Every path but the health checks then needs Basic auth. Without a user, " +
        "those paths answer only on loopback.",
      flag: "status-user",
    }),
    password: setting("status.password", kinds.password, null, {
      help: "Password for the status server. Prefer the variable or a file, since `ps` shows flags.",
      flag: "status-password",
    }),
    announcePassword: setting("status.announce_password", kinds.onOrOff, false, {
      help: "Give the user and password to collectors on the bus, and so to every app on it.",
    }),
    routesPort: setting("status.routes_port", kinds.port, null, {
      help: "A second port for the status server, on 127.0.0.1.",
      appliedBy: "restart",
    }),
    tlsPort: setting("status.tls_port", kinds.port, null, {
      help: "A port that answers health checks over TLS.",
      appliedBy: "restart",
    }),
    tlsCert: setting("status.tls_cert", kinds.pem, null, { help: "The certificate of `status.tls_port`." }),
    tlsKey: setting("status.tls_key", kinds.pem, null, {
      help: "The key of `status.tls_cert`, if it is in another file.",
    }),
  },
  metrics: {
    maxRoutes: setting("metrics.max_routes", kinds.integer(0, 10_000), 500, {
      help: "Routes with series of their own in `/metrics`, from 0 to 10,000. The others share one.",
    }),
  },
  component: {
    index: setting("component.index", kinds.integer(0, 1_000_000), 0, {
      help: "The router's number, on the bus and in `/varz`.",
      appliedBy: "restart",
    }),
    announce: setting("component.announce", kinds.onOrOff, true, {
      help: "Tell the bus where the status server is.",
      appliedBy: "restart",
    }),
    varz: setting("component.varz", kinds.choice("gorouter", "2012"), "gorouter", {
      help: "The format of `/varz`: `gorouter` or `2012`.",
      appliedBy: "restart",
    }),
    exposeAllApps: setting("component.expose_all_apps", kinds.onOrOff, false, {
      help: "Add `top_app_requests` to `/varz`.",
      appliedBy: "restart",
    }),
    activeAppsInterval: setting("component.active_apps_interval", kinds.timeLimit, 0, {
      help: "How often `router.active_apps` is published.",
      appliedBy: "restart",
    }),
  },
};
