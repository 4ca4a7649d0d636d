import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { createServer as createTlsServer, type Server as TlsServer } from "node:https";
import { messageOf } from "../../../base/errors.js";
import { canonicalIp } from "../../../base/ip.js";
import { BoundedWarning, type Log } from "../../../base/log.js";
import { onProgress } from "../../../base/progress.js";
import { within } from "../../../base/waiting.js";
import type { ControlRequest } from "../../ipc/control-messages.js";
import type { Identity } from "../../ipc/keeper-messages.js";
import type { Caller } from "../commands/command.js";
import type { Commands } from "../commands/table.js";
import { HttpError, httpStatusOf } from "./errors.js";
import type { Outcome } from "./operation.js";
import { OPERATIONS } from "./operations.js";
import { Reply } from "./reply.js";
import { findOperation, hasToken, readBody } from "./request.js";

const MAX_CONNECTIONS = 256;
const HEAD_TIMEOUT_MS = 10_000;
/** A URI that is too long gets an error that says so, even if it is all percent-encoded. */
const MAX_HEAD = 64 * 1024;
const OPTIONS = {
  maxHeaderSize: MAX_HEAD,
  headersTimeout: HEAD_TIMEOUT_MS,
  requestTimeout: 30_000,
  connectionsCheckingInterval: 2500,
};
const LAST_ANSWERS_MS = 500;

export interface ApiHost {
  /** Asked for each time, since a reload may change it. */
  token(): string | null;
  commands(): Commands;
  ready: Promise<void>;
  log: Log;
}

/** Serves `api.port`. */
export class Api {
  private tlsServer: TlsServer | null = null;
  private readonly running = new Map<Reply, Promise<void>>();
  private readonly refused: BoundedWarning;
  private hasYielded = false;

  constructor(private readonly host: ApiHost) {
    this.refused = new BoundedWarning(host.log, "refused a call to the API without its token");
  }

  createServer(identity: Identity | undefined): Server | TlsServer {
    const server = identity
      ? (this.tlsServer = createTlsServer({ ...OPTIONS, ...identity, handshakeTimeout: HEAD_TIMEOUT_MS }))
      : createServer(OPTIONS);
    server.maxConnections = MAX_CONNECTIONS;
    server.on("request", (request: IncomingMessage, response: ServerResponse) => this.onRequest(request, response));
    return server;
  }

  setIdentity(identity: Identity): void {
    this.tlsServer?.setSecureContext(identity);
  }

  /** Takes no more calls. Those that do not finish soon are told to retry with the next master. */
  async yield(): Promise<void> {
    this.hasYielded = true;
    await within(LAST_ANSWERS_MS, Promise.all(this.running.values()));
    for (const reply of this.running.keys()) reply.fail(upgraded());
  }

  private onRequest(request: IncomingMessage, response: ServerResponse): void {
    const reply = new Reply(response);
    const client = canonicalIp(request.socket.remoteAddress ?? "");
    if (!hasToken(request, this.host.token())) {
      this.refused.warn({ client });
      const fields = { "WWW-Authenticate": "Bearer", Connection: "close" };
      return reply.fail(new HttpError(401, "the token is missing or wrong\nSend that of api.token.", fields));
    }
    if (this.hasYielded) return reply.fail(upgraded());
    const gone = new AbortController();
    response.once("close", () => gone.abort());
    const caller: Caller = { progress: (progress) => reply.progress(progress), signal: gone.signal, isRemote: true };
    const stopNotices = onProgress((progress) => reply.progress(progress));
    const call = this.run(request, caller, client)
      .then(
        (outcome) => void reply.succeed(outcome),
        (error: unknown) => {
          const isFault = httpStatusOf(error) === 500 && !gone.signal.aborted;
          if (isFault) this.host.log.error({ client, cause: messageOf(error) }, "a call to the API failed");
          reply.fail(error);
        },
      )
      .finally(() => {
        stopNotices();
        this.running.delete(reply);
      });
    this.running.set(reply, call);
  }

  private async run(request: IncomingMessage, caller: Caller, client: string): Promise<Outcome> {
    const [operation, uri] = findOperation(OPERATIONS, request);
    const body = operation.body && (await readBody(request));
    await this.host.ready;
    if (this.hasYielded) throw upgraded();
    const log = (what: string, route = uri): void => this.host.log.info({ client, call: operation.id, route }, what);
    const commands = this.host.commands();
    return operation.run({
      uri,
      body,
      ifMatch: request.headers["if-match"],
      context: commands.contextFor(caller),
      answer: async (command, fields) =>
        (await commands.answer({ ...fields, command } as ControlRequest, caller)) as Outcome["json"],
      logChange: (route) => log("made a change for the API", route),
      async logLongChange(change, route) {
        log("began a change for the API", route);
        const result = await change();
        log("made a change for the API", route);
        return result;
      },
    });
  }
}

function upgraded(): HttpError {
  const fields = { "Retry-After": "1", Connection: "close" };
  return new HttpError(503, "the router has been upgraded meanwhile\nTry again.", fields);
}
