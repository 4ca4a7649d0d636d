import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

export const API_TOKEN = "0123456789abcdef-a-token-for-tests";

/** Calls a daemon's API, and returns `{ status, headers, text, json }`. A `body` that is not a string is sent as JSON. */
export async function callApi(daemon, method, path, body, { headers, ca } = {}) {
  const request = (ca ? https : http).request({
    host: "127.0.0.1",
    port: daemon.listeners.api.port,
    method,
    path,
    ca,
    agent: false,
    headers: { Authorization: `Bearer ${API_TOKEN}`, ...headers },
  });
  request.on("error", () => {}).end(typeof body === "string" ? body : JSON.stringify(body));
  const [response] = await once(request, "response");
  const answer = await text(response);
  const json = response.headers["content-type"] === "application/json" ? JSON.parse(answer) : undefined;
  return { status: response.statusCode, headers: response.headers, text: answer, json };
}
