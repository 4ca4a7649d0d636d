import type { Socket } from "node:net";
import { basename } from "node:path";
import { unescape } from "node:querystring";
import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { type Authenticator, type ConnectionOptions, jwtAuthenticator, nkeyAuthenticator } from "nats";
import { UsageError } from "../../base/errors.js";
import { loadAuthorities, loadCertificate } from "../../certificates/certificate.js";
import { pemName, readPem } from "../../config/pem.js";
import type { BusSettings, Settings } from "../../config/router-settings.js";

export type BusAccess = Pick<Settings, "nats" | "bus">;

export const RECONNECT_MS = 500;
export const PING_MS = 5000;
const CONNECT_TIMEOUT_MS = 3000;
/** In a flood the answer to a ping waits behind every message, and to give up then would lose them all. */
const PINGS_UNANSWERED = 5;

const USER_SEED = /^\s*(SU[A-Z2-7]{56})\s*$/m;
const JWT = /^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$/m;

/** How to reach the bus, and to reconnect without limit. Reads the files that it needs. Throws `UsageError`. */
export function busConnectionOptions({ nats, bus }: BusAccess): ConnectionOptions {
  const urls = nats.map(parseBusUrl);
  return {
    name: "router2g",
    servers: urls.map(({ host }) => host),
    ...credentials(bus, urls),
    ...tls(bus, urls),
    maxReconnectAttempts: -1,
    reconnectTimeWait: RECONNECT_MS,
    // Otherwise it stops for good at the second refusal, which may be no more than a server being set up.
    ignoreAuthErrorAbort: true,
    timeout: CONNECT_TIMEOUT_MS,
    pingInterval: PING_MS,
    maxPingOut: PINGS_UNANSWERED,
    // Its own resolver would pass over /etc/hosts and the search domains.
    resolve: false,
  };
}

export function parseBusUrl(url: string): URL {
  return new URL(url.includes("://") ? url : `nats://${url}`);
}

/** The client ignores credentials in a URL, and takes one set for all servers. There, a user alone is a token. */
function credentials(bus: BusSettings, urls: URL[]): ConnectionOptions {
  const url = urls.find(({ username }) => username !== "");
  const inUrl = url && { user: unescape(url.username), pass: unescape(url.password) };
  if (!(bus.user || bus.password || bus.token || bus.credentials)) {
    return inUrl?.pass === "" ? { token: inUrl.user } : { ...inUrl };
  }
  const user = bus.user ?? (bus.password ? inUrl?.user : undefined);
  if (bus.password && !user) throw new UsageError("bus.password is set without a user\nSet bus.user too.");
  return {
    ...(user && { user, pass: bus.password ?? inUrl?.pass }),
    ...(bus.token && { token: bus.token }),
    ...(bus.credentials && { authenticator: readNkey(bus.credentials) }),
  };
}

/** The client's own reader wants exact line ends, and finds a fault only once it has connected. */
function readNkey(setting: string): Authenticator {
  if (USER_SEED.test(basename(setting))) {
    throw new UsageError("bus.credentials holds a seed, and not a path\nPut the seed in a file, and give its path.");
  }
  const text = readPem(setting, "credentials file");
  const jwt = JWT.exec(text)?.[1];
  const seed = Buffer.from(USER_SEED.exec(text)?.[1] ?? "");
  const authenticator = jwt ? jwtAuthenticator(jwt, seed) : nkeyAuthenticator(seed);
  try {
    authenticator();
  } catch {
    throw new UsageError(
      `${pemName(setting, "bus.credentials")} holds no valid NKey seed of a user\n` +
        "Give a .creds file, or a file with the seed that starts with SU.",
    );
  }
  return authenticator;
}

function tls({ tls, ca, cert, key }: BusSettings, urls: URL[]): ConnectionOptions {
  if (key && !cert) throw new UsageError("bus.key is set without a certificate\nSet bus.cert too.");
  if (!(tls || ca || cert || urls.some(({ protocol }) => protocol === "tls:"))) return {};
  const identity = cert && loadCertificate({ cert, key: key ?? cert }, { cert: "bus.cert", key: "bus.key" }).identity;
  const options = {
    ...(ca && { ca: loadAuthorities(ca, "bus.ca") }),
    ...(identity && { cert: identity.chain, key: identity.key }),
    checkServerIdentity: identityCheck(urls.map(({ hostname }) => hostname.replace(/[[\]]/g, ""))),
  };
  return { tls: options };
}

/**
 * The client does not tell Node of a server that it dials by address, and Node then expects `localhost`. Such a server
 * must show that address, or a host from the settings, since a cluster tells of its members by address alone.
 */
function identityCheck(hosts: string[]) {
  return function (this: { socket?: Socket }, name: string, certificate: PeerCertificate): Error | undefined {
    const isByAddress = name === "localhost" && !hosts.includes(name);
    const accepted = isByAddress ? [this.socket?.remoteAddress ?? hosts[0], ...hosts] : [name];
    const faults = accepted.map((host) => checkServerIdentity(host, certificate));
    return faults.includes(undefined) ? undefined : faults[0];
  };
}
