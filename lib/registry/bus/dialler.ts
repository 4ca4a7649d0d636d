import { type ConnectionOptions, ErrorCode, Events, type NatsConnection } from "nats";
import { codeOf, messageOf } from "../../base/errors.js";
import { connectToBus } from "./client.js";
import { type BusAccess, busConnectionOptions, parseBusUrl } from "./options.js";

/** Why a server could not be used. Nothing in it is secret. */
export interface BusTrouble {
  server: string;
  /** A code, where there is one. */
  cause: string;
  /** What that means, and the mend. */
  advice?: string;
}

const ADVICE: [cause: RegExp, advice: string][] = [
  [/^AUTHORIZATION_VIOLATION$/, "the server refused the credentials; check them, and that it takes their kind"],
  [/^(?:ACCOUNT|AUTHENTICATION)_EXPIRED$/, "the credentials have expired; renew bus.credentials"],
  [/^SERVER_OPT_NA$/, "the server does not offer TLS; turn it on there, or off here"],
  [/^ERR_TLS_CERT_ALTNAME_INVALID$/, "the server's certificate is for another host; name it as its certificate does"],
  [/^CERT_(?:HAS_EXPIRED|NOT_YET_VALID)$/, "the server's certificate is out of date; renew it, or check the clock"],
  [/ALERT_.*(?:CERTIFICATE|UNKNOWN_CA)/, "the server wants a client certificate that it trusts; check bus.cert"],
  [/SELF_SIGNED|^UNABLE_TO_|^CERT_/, "the server's certificate is not trusted; give its authority as bus.ca"],
];

/**
 * Connects to any server of a cluster: those of the settings, and those that the cluster has told of. It stands in for
 * the client's own reconnection, which keeps quiet about why it fails and never reads a renewed file.
 */
export class BusDialler {
  /** The last one used is at the end. */
  private servers: string[];
  private readonly urls: Map<string, string>;
  private readonly options = new Map<string | undefined, ConnectionOptions>();

  /** Throws `UsageError` if a file of the settings cannot be used. */
  constructor(
    private readonly access: BusAccess,
    private readonly overrides: ConnectionOptions = {},
  ) {
    this.urls = new Map(access.nats.map((url) => [parseBusUrl(url).host, url]));
    // Many routers then spread over the cluster.
    const first = Math.floor(Math.random() * this.urls.size);
    const hosts = [...this.urls.keys()];
    this.servers = [...hosts.slice(first), ...hosts.slice(0, first)];
    for (const url of [undefined, ...this.urls.values()]) this.optionsFor(url);
  }

  /** Tries each server once. The connection does not come back by itself. */
  async dial(): Promise<NatsConnection | BusTrouble[]> {
    const troubles: BusTrouble[] = [];
    for (const server of this.servers) {
      try {
        const options = this.optionsFor(this.urls.get(server));
        const connection = await connectToBus({ ...options, ...this.overrides, servers: server, reconnect: false });
        this.servers = [...this.servers.filter((other) => other !== server), server];
        void this.followCluster(connection);
        return connection;
      } catch (error) {
        troubles.push(troubleOf(server, error));
      }
    }
    return troubles.sort((a, b) => a.server.localeCompare(b.server));
  }

  /** A URL's own credentials come first. Files that are being replaced are used as they last were. */
  private optionsFor(url: string | undefined): ConnectionOptions {
    const { nats, bus } = this.access;
    try {
      this.options.set(url, busConnectionOptions({ nats: url ? [url, ...nats] : nats, bus }));
    } catch (error) {
      if (!this.options.has(url)) throw error;
    }
    return this.options.get(url) as ConnectionOptions;
  }

  private async followCluster(connection: NatsConnection): Promise<void> {
    const statuses = connection.status();
    this.learn(connection);
    for await (const { type } of statuses) if (type === Events.Update) this.learn(connection);
  }

  private learn({ info }: NatsConnection): void {
    if (!info) return;
    const members = info.connect_urls ?? [];
    const kept = this.servers.filter((server) => this.urls.has(server) || members.includes(server));
    const unmet = members.filter((server) => !kept.includes(server));
    this.servers = [...unmet, ...kept];
  }
}

export function troubleOf(server: string, error: unknown): BusTrouble {
  const cause = causeOf(error);
  return { server, cause, advice: ADVICE.find(([pattern]) => pattern.test(cause))?.[1] };
}

function causeOf(error: unknown): string {
  if (!error) return "the server closed the connection, or fell silent";
  const code = codeOf(error);
  // That one code stands for "Slow Consumer", "maximum connections exceeded" and most else that a server says.
  return code === undefined || code === (ErrorCode.ProtocolError as string) ? messageOf(error) : code;
}
