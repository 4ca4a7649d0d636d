import { UsageError } from "../base/errors.js";
import { isLoopback } from "../base/ip.js";
import type { Settings } from "./router-settings.js";

/** Throws `UsageError` unless the API is off, or safe to serve. */
export function checkApi({ port, bind, token, tlsCert }: Settings["api"]): void {
  if (port === null) return;
  if (token === null) {
    throw new UsageError("api.port is set, but api.token is not\nMake one with `openssl rand -hex 32`.");
  }
  if (tlsCert === null && !isLoopback(bind)) {
    throw new UsageError(
      `api.bind is ${bind}, so the token would cross the network without TLS\n` +
        "Set api.tls_cert and api.tls_key, or keep the API on 127.0.0.1.",
    );
  }
}
