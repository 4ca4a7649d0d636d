import { once } from "node:events";
import { request } from "node:http";
import type { Socket } from "node:net";
import type { TLSSocket } from "node:tls";
import { codeOf, messageOf } from "../../../base/errors.js";
import { Http2ClientSession } from "../../../protocols/http2/client-session.js";
import { toResponse } from "../../../protocols/streams/heads.js";
import type { EndpointSpec } from "../../../routing/changes.js";
import { connectTo } from "../../../transport/portable/addresses.js";
import { tlsFailureOf } from "../../../transport/portable/openssl-errors.js";
import type { TlsDialler } from "../../../transport/portable/tls-dialler.js";
import { isOwnFault, mayLackFamily, sourcesFor } from "../../../proxy/upstream/sources.js";

const USER_AGENT = "router2g-health-check";
const LARGEST_HEAD = 64 * 1024;
const HTTP2_LIMITS = { responseHead: LARGEST_HEAD, streams: 1, controlFrames: 1000 };

export interface CheckOptions {
  endpoint: EndpointSpec;
  /** The IP addresses of its host, in order of preference. */
  ips: readonly string[];
  sourceAddresses: string[];
  tls: TlsDialler;
  /** The GET request to send. If null, the check only connects. */
  get: { host: string; path: string } | null;
  timeout: number;
}

export type CheckResult = { is: "pass" } | { is: "fail" | "unknown"; cause: string; status?: number };

/** The sockets that one check has opened. */
class CheckSockets {
  areClosed = false;
  private readonly open: Socket[] = [];

  add(socket: Socket): void {
    this.open.unshift(socket.on("error", () => {}));
  }

  close(): void {
    this.areClosed = true;
    for (const socket of this.open) socket.destroy();
  }
}

/** Runs one health check, on a new connection. Never rejects. */
export async function probe(options: CheckOptions): Promise<CheckResult> {
  const sockets = new CheckSockets();
  let timer: NodeJS.Timeout | undefined;
  // Time out only after the event loop has polled, in case the reply came while the master was busy.
  const overdue = new Promise<CheckResult>((resolve) => {
    timer = setTimeout(() => setImmediate(resolve, { is: "fail", cause: "timeout" }), options.timeout);
  });
  const result = await Promise.race([ask(options, sockets).catch(resultOfError), overdue]);
  clearTimeout(timer);
  sockets.close();
  return result;
}

function resultOfError(error: unknown): CheckResult {
  const cause = codeOf(error) ?? messageOf(error);
  if (/^(?:TLS|ERR_SSL)_/.test(cause)) return { is: "fail", cause: tlsFailureOf(error as Error).message };
  return { is: isOwnFault(cause) ? "unknown" : "fail", cause };
}

async function ask(options: CheckOptions, sockets: CheckSockets): Promise<CheckResult> {
  const { endpoint, get } = options;
  const socket = await reach(options, sockets);
  if (!get) return { is: "pass" };
  const isHttp2 = endpoint.tls ? (socket as TLSSocket).alpnProtocol === "h2" : endpoint.protocol === "http2";
  const status = await (isHttp2 ? getByHttp2(socket, get, endpoint.tls ? "https" : "http") : getByHttp1(socket, get));
  return status >= 200 && status < 400 ? { is: "pass" } : { is: "fail", cause: `status ${status}`, status };
}

/** Connects to each address in turn, giving each an equal share of the timeout. */
async function reach(options: CheckOptions, sockets: CheckSockets): Promise<Socket> {
  const { endpoint, ips, sourceAddresses, tls, timeout } = options;
  let failure: unknown;
  let ownFailure: unknown;
  for (const [index, ip] of ips.entries()) {
    if (sockets.areClosed) break;
    const socket = connectTo(ip, endpoint.port, sourcesFor(ip, sourceAddresses).at(0));
    socket.allowHalfOpen = false;
    sockets.add(socket);
    try {
      const signal = index + 1 < ips.length ? AbortSignal.timeout(Math.ceil(timeout / ips.length)) : undefined;
      await once(socket, "connect", { signal });
      if (!endpoint.tls) return socket;
      const name = (endpoint.tls.serverName ?? endpoint.host).toLowerCase().replace(/(?<=.)\.$/, "");
      const secured = await tls.secure(socket, {
        name,
        offersHttp2: endpoint.protocol === "http2",
        isUnverified: false,
      });
      sockets.add(secured);
      return secured;
    } catch (error) {
      const code = codeOf(error) ?? "";
      if (mayLackFamily(code, ip)) failure ??= error;
      else if (isOwnFault(code)) ownFailure = error;
      else failure = error;
      socket.destroy();
    }
  }
  throw ownFailure ?? failure;
}

function getByHttp1(socket: Socket, { host, path }: NonNullable<CheckOptions["get"]>): Promise<number> {
  return new Promise((resolve, reject) => {
    const headers = { Host: host, "User-Agent": USER_AGENT, Connection: "close" };
    request({ createConnection: () => socket, path, headers, maxHeaderSize: LARGEST_HEAD })
      .on("response", (response) => resolve(response.on("error", () => {}).statusCode ?? 0))
      .on("error", reject)
      .on("close", () => reject(new Error("closed without an answer")))
      .end();
  });
}

function getByHttp2(socket: Socket, { host, path }: NonNullable<CheckOptions["get"]>, scheme: string): Promise<number> {
  return new Promise((resolve, reject) => {
    const ignore = (): void => {};
    const onClosed = (): void => reject(new Error("closed without an answer"));
    const sink = {
      write: (bytes: Buffer, start: number, end: number) => void socket.write(bytes.subarray(start, end)),
    };
    const onFlushDue = (): void => process.nextTick(() => session.flush(sink));
    const session: Http2ClientSession = new Http2ClientSession({ onFlushDue, onStreamClosed: ignore }, HTTP2_LIMITS);
    const stream = session.request({ method: "GET", scheme, authority: host, path }, `user-agent: ${USER_AGENT}\r\n`);
    stream.handler = {
      onFields(section, isLast) {
        const head = toResponse(section, false, isLast);
        if (typeof head === "string") reject(new Error(head));
        else if (head.status >= 200) resolve(head.status);
      },
      onData: ignore,
      onEnd: ignore,
      onBlocked: ignore,
      onDrain: ignore,
      onReset: ignore,
      onClosed,
      onException: reject,
    };
    stream.end("");
    socket.on("error", reject).on("close", onClosed);
    socket.on("data", (bytes: Buffer) => {
      try {
        session.read(bytes, 0, bytes.length);
      } catch (error) {
        socket.destroy(error as Error);
      }
    });
  });
}
