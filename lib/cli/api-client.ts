// `--api URL`: a command's calls go to a router's API, and not to its control socket.
import { once } from "node:events";
import { type IncomingMessage, request as httpRequest } from "node:http";
import { request as httpsRequest } from "node:https";
import { createInterface } from "node:readline";
import { setTimeout as delay } from "node:timers/promises";
import { codeOf, messageOf, OperatorError, UsageError } from "../base/errors.js";
import { isLoopback } from "../base/ip.js";
import { parseJson } from "../base/json.js";
import { type Progress, showLongSteps } from "../base/progress.js";
import { bearerToken } from "../config/api-kinds.js";
import { type Flags, readValue } from "../config/layers.js";
import { readPem } from "../config/pem.js";
import { ControlClient, NoAnswer, SILENCE_MS } from "../processes/ipc/control-client.js";
import {
  type ControlCalls,
  type ControlCommand,
  type ControlReply,
  JSON_LINES,
  type ProgressLine,
} from "../processes/ipc/control-messages.js";
import { lastOf } from "./parser.js";
import { tell } from "./print.js";

const TOKEN_VARIABLE = "ROUTER2G_API_TOKEN";
const RETRY_MS = 100;

export function apiClient(flags: Flags, env: NodeJS.ProcessEnv): ControlClient {
  const url = readUrl(lastOf(flags, "api"));
  if (!env[TOKEN_VARIABLE]) {
    throw new UsageError(`--api needs the router's token\nPut its api.token in the variable ${TOKEN_VARIABLE}.`);
  }
  const token = readValue(bearerToken, env[TOKEN_VARIABLE], TOKEN_VARIABLE);
  const ca = lastOf(flags, "api-ca");
  return new ApiClient(url, token, ca && readPem(ca, "--api-ca"), showLongSteps(tell));
}

function readUrl(text: string | undefined): URL {
  if (text === undefined) throw new UsageError("--api-ca needs --api\nGive the URL of the router's API.");
  const url = URL.canParse(text) ? new URL(text) : null;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search) {
    throw new UsageError("--api: this is not the URL of an API\nWrite it as https://HOST:PORT.");
  }
  const host = url.hostname.replace(/^\[|\]$/g, "");
  if (url.protocol === "http:" && host !== "localhost" && !isLoopback(host)) {
    throw new UsageError("--api: the token would cross the network without TLS\nUse https://, or a loopback address.");
  }
  if (!url.pathname.endsWith("/")) url.pathname += "/";
  return url;
}

class ApiClient extends ControlClient {
  constructor(
    private readonly url: URL,
    private readonly token: string,
    private readonly ca: string | undefined,
    onProgress: (progress: Progress) => void,
  ) {
    super(undefined, onProgress);
  }

  override async call<C extends Exclude<ControlCommand, "stop" | "tail">>(
    command: C,
    request: ControlCalls[C]["request"],
  ): Promise<ControlCalls[C]["result"]> {
    for (; ; await delay(RETRY_MS)) {
      const reply = await this.exchange(command, request);
      if ("result" in reply) return reply.result as ControlCalls[C]["result"];
      if (!reply.again) throw new OperatorError(reply.error, reply.status);
    }
  }

  private async exchange(command: string, body: object): Promise<ControlReply> {
    const { url, ca } = this;
    const request = (url.protocol === "https:" ? httpsRequest : httpRequest)(new URL(`v1/commands/${command}`, url), {
      method: "POST",
      headers: { Authorization: `Bearer ${this.token}`, Accept: JSON_LINES, "Content-Type": "application/json" },
      agent: false,
      timeout: SILENCE_MS,
      ca,
    });
    let isSilent = false;
    request.on("error", () => {});
    request.on("timeout", () => {
      isSilent = true;
      request.destroy();
    });
    try {
      const [response] = (await once(request.end(JSON.stringify(body)), "response")) as [IncomingMessage];
      return await this.read(response);
    } catch (error) {
      if (error instanceof OperatorError) throw error;
      if (isSilent) throw new OperatorError(`${url.origin} did not answer within ${SILENCE_MS / 1000} s\nSee its log.`);
      if (codeOf(error) === "ECONNRESET" || codeOf(error) === "EPIPE") throw noAnswer();
      const advice = /CERT|SIGNATURE/.test(codeOf(error) ?? "")
        ? "Name the authority of its certificate with --api-ca."
        : "Check the URL against the router's api.port, api.bind and api.tls_cert.";
      throw new OperatorError(`cannot reach the API at ${url.origin}: ${messageOf(error).split("\n")[0]}\n${advice}`);
    }
  }

  private async read(response: IncomingMessage): Promise<ControlReply> {
    if (response.headers["content-type"] !== JSON_LINES) {
      response.destroy();
      throw new OperatorError(
        `${this.url.origin} answered ${response.statusCode}, and not as router2g's API does\nGive the port of api.port.`,
      );
    }
    for await (const line of createInterface({ input: response })) {
      const message = parseJson(line) as ControlReply | ProgressLine | undefined;
      if (!message) break;
      if (!("progress" in message)) return message;
      this.onProgress?.(message.progress);
    }
    throw noAnswer();
  }
}

function noAnswer(): NoAnswer {
  return new NoAnswer("the router closed the connection without an answer\nTry again.");
}
