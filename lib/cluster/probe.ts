import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { connect as connectTls } from "node:tls";
import { codeOf } from "../base/errors.js";
import { within } from "../base/waiting.js";
import type { Settings } from "../config/router-settings.js";

/** Within the time that a node has to answer on the bus. */
const ANSWER_MS = 1500;
const WATCH_MS = 20;
/** nginx's number for closing without an answer. */
const NO_ANSWER = 444;

export interface ProbeResult {
  /** Something has the port. */
  isListening: boolean;
  /** Null if it neither answered in HTTP nor closed. */
  status: number | null;
  /** Null if it is healthy. */
  trouble: string | null;
}

export type PortProbe = () => Promise<ProbeResult>;

export interface Address {
  host: string;
  port: number;
}

/** Where this machine reaches a port that is bound to `bind`. */
export function localHost(bind: string | null): string {
  return bind === null || bind === "::" || bind === "0.0.0.0" ? "127.0.0.1" : bind;
}

/** The first of these ports that accepts a connection, or null. */
export async function firstListening(addresses: Address[]): Promise<number | null> {
  for (const address of addresses) {
    const socket = connect(address);
    const isOpen = await within(ANSWER_MS, once(socket, "connect")).catch(() => false);
    // With nothing listening, a connection can be given the very port that it dials, and reach itself.
    const isItself = socket.localPort === address.port;
    socket.destroy();
    if (isOpen && !isItself) return address.port;
  }
  return null;
}

function publicPort({ http, port, tls }: Settings): number {
  return http || !tls ? port : tls.port;
}

/**
 * Asks the public port what a load balancer would. Any answer below 500 is healthy: a router that does not know the
 * probe says 400 or 404, one that is warming up says 503, and nginx with no router behind it says 502.
 */
export function portProbe(settings: Settings): PortProbe {
  const { bind, http, tls, proxy } = settings;
  const host = localHost(bind);
  const port = publicPort(settings);
  const request = `GET / HTTP/1.0\r\nUser-Agent: ${proxy.probe.userAgent}\r\n\r\n`;

  const ask = (preamble: string): Promise<ProbeResult> =>
    new Promise((resolve) => {
      const raw = connect({ host, port });
      let socket: Socket = raw;
      let isListening = false;
      let head = "";
      const end = (trouble: string | null, status: number | null = null): void => {
        clearTimeout(timer);
        socket.destroy();
        raw.destroy();
        resolve({ isListening, status, trouble: trouble && `port ${port} ${trouble}` });
      };
      const onError = (error: Error): void => {
        // A port that demands a client certificate can show no more than that it is there to refuse.
        if (tls?.clientAuth === "require" && /alert/i.test(error.message)) return end(null);
        end(codeOf(error) === "ECONNREFUSED" ? "refuses connections" : `fails with ${codeOf(error)}`);
      };
      const onData = (piece: Buffer): void => {
        head += piece.toString("latin1");
        if (head.length < "HTTP/1.1 200".length) return;
        const status = Number(/^HTTP\/1\.\d (\d{3})/.exec(head)?.[1]);
        end(status < 500 ? null : status ? `answers ${status}` : "does not speak HTTP", status || null);
      };
      const speak = (): void => {
        if (raw.destroyed) return;
        // The question is whether this machine's own port serves, not whose name it has.
        if (!http) socket = connectTls({ socket: raw, rejectUnauthorized: false }).on("error", onError);
        socket.on("data", onData).on("close", () => end("closes without an answer", NO_ANSWER));
        socket.write(request);
      };
      const timer = setTimeout(end, ANSWER_MS, "does not answer");
      raw.on("error", onError).on("connect", () => {
        isListening = true;
        raw.write(preamble, speak);
      });
    });

  return async () => {
    const plain = await ask("");
    const mayWantHeader = plain.isListening && plain.trouble !== null && proxy.proxyProtocol.length > 0;
    const withHeader = mayWantHeader ? await ask("PROXY UNKNOWN\r\n") : plain;
    // A close caused by the missing PROXY header says nothing about the health of what is behind the port.
    return withHeader.isListening && (withHeader.trouble === null || plain.status === NO_ANSWER) ? withHeader : plain;
  };
}

/** Probes all through a switch, for the longest time in which no stack served. */
export class GapMeter {
  private healthyAt = performance.now();
  private longest = 0;
  private isWatching = true;

  constructor(probe: PortProbe) {
    void this.watch(probe);
  }

  stop(): number {
    this.isWatching = false;
    return Math.ceil(Math.max(this.longest, performance.now() - this.healthyAt));
  }

  private async watch(probe: PortProbe): Promise<void> {
    for (; this.isWatching; await sleep(WATCH_MS)) {
      const { trouble, status } = await probe();
      // A router that is draining fails the probe, and serves all the same.
      if (trouble !== null && status !== 503) continue;
      const now = performance.now();
      this.longest = Math.max(this.longest, now - this.healthyAt);
      this.healthyAt = now;
    }
  }
}
