/** Header or trailer fields in the order and spelling that they arrived in. Values are Latin-1: a character a byte. */
export class Fields {
  constructor(pairs = []) {
    this.pairs = pairs;
  }

  static parse(lines) {
    return new Fields(
      lines.map((line) => {
        const match = /^([!#$%&'*+.^_`|~\w-]+):[ \t]*([^\r\n]*?)[ \t]*$/.exec(line);
        if (!match) throw new Error(`malformed field line ${JSON.stringify(line)}`);
        return [match[1], match[2]];
      }),
    );
  }

  all(name) {
    return this.pairs.filter(([own]) => own.toLowerCase() === name.toLowerCase()).map(([, value]) => value);
  }

  /** Repeats are joined, so that comparing with one value also proves that there is only one. */
  get(name) {
    const values = this.all(name);
    return values.length === 0 ? undefined : values.join(", ");
  }
}

/** `fields` is an object. An array stands for a repeated field, and undefined for none. */
export function formatHead(startLine, fields = {}) {
  const lines = Object.entries(fields).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}: ${value}\r\n`),
  );
  return `${startLine}\r\n${lines.join("")}\r\n`;
}

export function toBytes(data) {
  return typeof data === "string" ? Buffer.from(data, "latin1") : data;
}

export function chunk(data) {
  return Buffer.concat([`${data.length.toString(16)}\r\n`, data, "\r\n"].map(toBytes));
}

export function lastChunk(trailers) {
  return formatHead("0", trailers);
}

/** Returns `{ line, version, fields }` with `status` and `reason`, or with `method` and `target`. */
export function parseHead(text) {
  const [line, ...rest] = text.split("\r\n");
  const fields = Fields.parse(rest);
  const response = /^HTTP\/(1\.[01]) (\d{3}) ([^\r\n]*)$/.exec(line);
  if (response) return { line, version: response[1], status: Number(response[2]), reason: response[3], fields };
  const request = /^([!#$%&'*+.^_`|~\w-]+) ([^ \r\n]+) HTTP\/(1\.[01])$/.exec(line);
  if (request) return { line, method: request[1], target: request[2], version: request[3], fields };
  throw new Error(`malformed start line ${JSON.stringify(line.slice(0, 200))}`);
}

/** "chunked", "close", or a length. Throws on ambiguous framing, which the router must never send. */
export function framingOf({ fields, status }, requestMethod) {
  const coding = fields.get("transfer-encoding");
  const length = fields.get("content-length");
  if (coding !== undefined && length !== undefined) throw new Error("both Transfer-Encoding and Content-Length");
  if (length !== undefined && !/^\d+$/.test(length)) throw new Error(`malformed Content-Length: ${length}`);
  if (requestMethod === "HEAD" || status < 200 || status === 204 || status === 304) return 0;
  if (coding !== undefined) {
    if (coding.toLowerCase() !== "chunked") throw new Error(`unexpected Transfer-Encoding: ${coding}`);
    return "chunked";
  }
  if (length !== undefined) return Number(length);
  return status === undefined ? 0 : "close";
}
