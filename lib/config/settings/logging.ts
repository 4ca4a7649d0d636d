import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

export const EXTRA_LOG_FIELDS = [
  "backend_time",
  "dial_time",
  "dns_time",
  "tls_time",
  "failed_attempts",
  "failed_attempts_time",
  "local_address",
] as const;

export const logging = {
  accessLog: setting(
    "access_log",
    kinds.accessLog,
    { to: "stdout" },
    { help: "Where the access log goes: a file, `stdout` or `off`.", flag: "access-log" },
  ),
  logLevel: setting("log_level", kinds.choice("debug", "info", "warn", "error"), "info", {
    help: "`debug`, `info`, `warn` or `error`.",
    flag: "log-level",
  }),
  proxy: {
    log: {
      format: setting("log.format", kinds.choice("json", "gorouter", "2012"), "json", {
        help: "The access log's format: `json`, `gorouter` or `2012`.",
        flag: "access-log-format",
      }),
      fields: setting("log.fields", kinds.listOf(kinds.choice(...EXTRA_LOG_FIELDS)), [], {
        help: `More fields to log: ${EXTRA_LOG_FIELDS.map((name) => `\`${name}\``).join(", ")}.`,
      }),
      headers: setting("log.headers", kinds.fieldNames, [], { help: "Request headers to log." }),
      redactQuery: setting("log.redact_query", kinds.choice("none", "all", "hash"), "none", {
        help: "`none` logs queries, `all` leaves them out, and `hash` logs their hashes.",
      }),
      clientAddress: setting("log.client_address", kinds.onOrOff, true, {
        help: "Show the address that a client connected from, in logs and in `tail`.",
      }),
      forwardedFor: setting("log.forwarded_for", kinds.onOrOff, true, {
        help: "Log `X-Forwarded-For`, which ends with the client's address.",
      }),
    },
  },
};
