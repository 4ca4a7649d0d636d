import type { OutgoingHttpHeaders } from "node:http";
import { forEachField, type FieldLines } from "../http/fields.js";

/** `node:http2` throws when one of these is given twice. Repeats are joined as a list (RFC 9110 §5.3). */
const SINGLE_VALUED = new Set(
  `access-control-allow-credentials access-control-max-age access-control-request-method age authorization
  content-encoding content-language content-length content-location content-md5 content-range content-type date dnt etag
  expires from host if-match if-modified-since if-none-match if-range if-unmodified-since last-modified location
  max-forwards proxy-authorization range referer retry-after tk upgrade-insecure-requests user-agent
  x-content-type-options`.split(/\s+/),
);

/** Adds field lines to what `node:http2` takes. `headers` must have no prototype. */
export function addHeaders(headers: OutgoingHttpHeaders, lines: FieldLines): OutgoingHttpHeaders {
  forEachField(lines, (name, value) => {
    const earlier = headers[name] as string | string[] | undefined;
    if (earlier === undefined) headers[name] = value;
    else if (typeof earlier !== "string") earlier.push(value);
    else if (!SINGLE_VALUED.has(name)) headers[name] = [earlier, value];
    else if (earlier !== value) headers[name] = `${earlier}, ${value}`;
  });
  return headers;
}

export function newHeaders(): OutgoingHttpHeaders {
  return Object.create(null) as OutgoingHttpHeaders;
}
