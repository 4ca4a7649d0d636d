import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { createSecureContext, rootCertificates } from "node:tls";
import { codeOf, messageOf } from "../../base/errors.js";
import { VERSION } from "../../version.js";
import { AcmeError, hasKind } from "./error.js";
import type { Authority } from "./job.js";
import * as resources from "./resources.js";
import { bodyOf, type Response, responseError } from "./response.js";

const REQUEST_TIMEOUT_MS = 30_000;
/** Below the five seconds after which some servers close an idle connection. */
const IDLE_CONNECTION_MS = 4000;
/** A chain, or an order of 100 names, takes a few tens of kilobytes. */
const LARGEST_RESPONSE = 1 << 20;
const MOST_NONCES = 64;
const DIRECTORY_LIFE_MS = 600_000;
const UNTRUSTED = /SELF_SIGNED|UNABLE_TO_(?:GET_ISSUER|VERIFY)/;

/** HTTPS to one authority. Its jobs share the connections, the directory and the nonces. */
export class Client {
  private readonly agent: Agent;
  private readonly nonces: string[] = [];
  private fetched: { directory: Promise<resources.Directory>; at: number } | null = null;

  constructor(
    private readonly authority: Pick<Authority, "directory" | "ca">,
    private readonly timeoutMs = REQUEST_TIMEOUT_MS,
  ) {
    const secureContext = createSecureContext(authority.ca ? { ca: [...rootCertificates, authority.ca] } : {});
    this.agent = new Agent({ keepAlive: true, timeout: IDLE_CONNECTION_MS, secureContext });
  }

  directory(): Promise<resources.Directory> {
    if (!this.fetched || performance.now() - this.fetched.at > DIRECTORY_LIFE_MS) {
      const directory = this.fetchDirectory();
      directory.catch(() => (this.fetched = null));
      this.fetched = { directory, at: performance.now() };
    }
    return this.fetched.directory;
  }

  private async fetchDirectory(): Promise<resources.Directory> {
    try {
      return bodyOf(await this.send("GET", this.authority.directory), resources.directory);
    } catch (error) {
      // It says nothing about any name.
      throw hasKind(error, "refused") ? new AcmeError("unreachable", error.message, error) : error;
    }
  }

  /** The newest, which is the least likely to have expired. */
  async takeNonce(signal?: AbortSignal): Promise<string> {
    const kept = this.nonces.pop();
    if (kept) return kept;
    const response = await this.send("HEAD", (await this.directory()).newNonce, signal);
    const nonce = nonceOf(response);
    if (!nonce) throw new AcmeError("unreachable", `the answer from ${response.url} has no nonce`);
    return nonce;
  }

  keepNonce(nonce: string | null): void {
    if (nonce && this.nonces.push(nonce) > MOST_NONCES) this.nonces.shift();
  }

  /** Throws unless the status is 2xx. */
  async send(method: "GET" | "HEAD", url: string, signal?: AbortSignal): Promise<Response> {
    const response = await this.exchange(method, url, signal);
    if (response.status >= 300) throw responseError(response);
    return response;
  }

  async exchange(method: string, url: string, signal?: AbortSignal, body?: string): Promise<Response> {
    signal?.throwIfAborted();
    const ending = new AbortController();
    const end = (): void => ending.abort();
    const timer = setTimeout(end, this.timeoutMs);
    signal?.addEventListener("abort", end);
    try {
      const headers = { "user-agent": `router2g/${VERSION}`, ...(body && { "content-type": "application/jose+json" }) };
      const outgoing = request(url, { method, headers, agent: this.agent, signal: ending.signal });
      // An error after the head also ends the body, and is reported from there.
      outgoing.on("error", () => {}).end(body);
      const [incoming] = (await once(outgoing, "response")) as [IncomingMessage];
      return { url, status: incoming.statusCode ?? 0, headers: incoming.headers, body: await readBody(incoming) };
    } catch (error) {
      signal?.throwIfAborted();
      const cause = ending.signal.aborted ? `it took over ${this.timeoutMs / 1000} s` : causeOf(error);
      throw new AcmeError("unreachable", `no answer from ${url}: ${cause}`);
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
    }
  }
}

export function nonceOf({ headers }: Response): string | null {
  const nonce = headers["replay-nonce"];
  return typeof nonce === "string" && /^[\w-]+$/.test(nonce) ? nonce : null;
}

async function readBody(incoming: AsyncIterable<Buffer>): Promise<string> {
  const pieces: Buffer[] = [];
  let size = 0;
  for await (const piece of incoming) {
    size += piece.length;
    if (size > LARGEST_RESPONSE) throw new Error(`it sent over ${LARGEST_RESPONSE} bytes`);
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}

function causeOf(error: unknown): string {
  const code = codeOf(error) ?? "";
  // The error for a host with several addresses has no message.
  return (messageOf(error) || code) + (UNTRUSTED.test(code) ? ". For a private authority, set `acme.ca`" : "");
}
