// The router.yml of Cloud Foundry's Ruby router, and what the nginx in front of it did.
import { randomBytes } from "node:crypto";
import { BlockList, isIPv4 } from "node:net";
import { networkInterfaces } from "node:os";
import { host } from "../kinds.js";
import { EVERY_ADDRESS, ignored, logLevel } from "./rules.js";
import type { OldFormat, Translation } from "./translation.js";

export const NGINXS_WAY_IN = "it was nginx's way in to the old router; --bind and --port say where router2g serves";

export const ROUTER_2012: OldFormat = {
  title: "the 2012 router.yml",
  keys: {
    mbus: "nats",
    pid: "pid_file",
    index: "component.index",
    local_route: localRoute,
    "logging.level": logLevel,
    "status.port": "status.port",
    "status.user": "status.user",
    "status.password": "status.password",
    "status.expose_all_apps": "component.expose_all_apps",
    enable_nonprod_apps: activeApps,
    flush_apps_interval: "component.active_apps_interval",
    ...ignored(NGINXS_WAY_IN, "port", "inet", "sock"),
    ...ignored("the router logs to its standard output", "logging.file", "logging.syslog"),
    ...ignored("the last 2012 router did not use it; error_pages can replace the 404 page", "404_redirect"),
  },
  switches: { enable_nonprod_apps: ["flush_apps_interval"] },
  defaults: () => ({
    port: "80",
    "tls.port": "443",
    nats: "nats://localhost:4222",
    // Monitors learnt the port and the credentials from the router's announcement.
    "status.bind": "0.0.0.0",
    "status.port": "0",
    "status.user": "router",
    "status.password": randomBytes(16).toString("hex"),
    "status.announce_password": "on",
    expired_route_time: "0s",
    "component.varz": "2012",
    "log.format": "2012",
    trusted_proxies: EVERY_ADDRESS,
    "access.use_forwarded_for": "off",
    strip_host_port: "on",
    "probe.hostless": "on",
    "gzip.enabled": "on",
    attempts: "1",
    "limits.request_body": "256MiB",
    "timeouts.connect": "10s",
    "timeouts.response": "120s",
  }),
};

function activeApps(old: Translation, key: string): void {
  if (old.isOn(key)) old.imply(key, "component.active_apps_interval", "30s");
}

/** The router gave as its own the address from which it would reach this one. */
function localRoute(old: Translation, key: string): void {
  const far = old.read(key, host).replace(/^localhost$/, "127.0.0.1");
  const near = Object.values(networkInterfaces())
    .flat()
    .find((face) => isIPv4(far) && face?.family === "IPv4" && face.cidr && isOnNetwork(far, face.cidr));
  if (near) old.copy(key, "local_address", near.address);
  else old.ignore(key, "it is on none of this machine's networks; set local_address if the wrong one is announced");
}

function isOnNetwork(address: string, cidr: string): boolean {
  const [start, bits] = cidr.split("/");
  const network = new BlockList();
  network.addSubnet(start, Number(bits));
  return network.check(address);
}
