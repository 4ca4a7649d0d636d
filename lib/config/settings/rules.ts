import * as kinds from "./kinds.js";
import { setting } from "./setting.js";

const TEXT_TYPES = [
  "text/*",
  "application/json",
  "application/javascript",
  "application/x-javascript",
  "application/xml",
  "+json",
  "+xml",
];

export const rules = {
  proxy: {
    access: {
      allow: setting("access.allow", kinds.ranges, [], {
        help: "Addresses and ranges that are let in. If it is empty, so are all that are not denied.",
      }),
      deny: setting("access.deny", kinds.ranges, [], {
        help: "Addresses and ranges that get 403. It outranks `access.allow`.",
      }),
      useForwardedFor: setting("access.use_forwarded_for", kinds.onOrOff, true, {
        help: "A request from a trusted proxy is judged by the client that the proxy names.",
      }),
    },
    keepHeaders: setting("keep_headers", kinds.keptFields, [], {
      help: "Headers that pass although a request's `Connection` lists them.",
    }),
    requestHeaders: {
      remove: setting("request_headers.remove", kinds.removedFields, [], { help: "Headers to take out of requests." }),
      set: setting("request_headers.set", kinds.fieldList, [], {
        help: "A section of `Name: value`, which replaces the client's headers.",
      }),
      add: setting("request_headers.add", kinds.fieldList, [], {
        help: "A section of `Name: value`, added unless the request has that header.",
      }),
    },
    responseHeaders: {
      remove: setting("response_headers.remove", kinds.removedFields, [], {
        help: "Headers to take out of responses.",
      }),
      set: setting("response_headers.set", kinds.fieldList, [], {
        help: "A section of `Name: value`, which replaces the app's headers.",
      }),
      add: setting("response_headers.add", kinds.fieldList, [], {
        help: "A section of `Name: value`, added unless the app sent that header.",
      }),
    },
    gzip: {
      enabled: setting("gzip.enabled", kinds.onOrOff, false, { help: "Compress text responses." }),
      level: setting("gzip.level", kinds.integer(1, 9), 2, { help: "How hard to compress, from 1 to 9." }),
      minLength: setting("gzip.min_length", kinds.size(0), 1024, { help: "A shorter body is not compressed." }),
      types: setting("gzip.types", kinds.mediaTypes, TEXT_TYPES, {
        help: "Media types to compress, as in `text/css`, `text/*` or `+json`.",
      }),
    },
    htmlErrors: setting("html_errors", kinds.onOrOff, true, {
      help: "A client that asks for HTML gets a page for the router's own errors, where `error_pages` has none.",
    }),
    errorPages: setting("error_pages", kinds.errorPages, null, {
      help: "A folder of pages for the router's own answers: `404.html`, `5xx.html`, `error.html`.",
    }),
  },
};
