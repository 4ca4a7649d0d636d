// The made-up requests and responses. V8 compiles only the branches that it has seen taken, so they vary as real ones do.
export const HOST = "warmup.invalid";

export interface Sample {
  method: string;
  /** Its second character, if any, is the index of its response. */
  target: string;
  lines: string;
  body: string;
}

const page = (length: number): string => "x".repeat(length);
const sized = (body: string): string => `Content-Length: ${body.length}\r\n\r\n${body}`;
const chunked = (body: string): string =>
  `Transfer-Encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n${body}\r\n0\r\n\r\n`;

const DATE = "Date: Thu, 01 Jan 2026 00:00:00 GMT\r\n";
const OK = `HTTP/1.1 200 OK\r\n${DATE}Content-Type: application/octet-stream\r\n`;
const KEPT = "Connection: keep-alive\r\nKeep-Alive: timeout=5\r\n";
const SWITCH = "Upgrade: websocket\r\nConnection: Upgrade\r\n";

const RESPONSES = [
  `${OK}${sized(page(64))}`,
  `${OK}${KEPT}Cache-Control: max-age=60\r\nETag: "1"\r\nVary: Accept\r\n${sized(page(2000))}`,
  `${OK}Set-Cookie: theme=dark; Path=/\r\nX-Frame-Options: DENY\r\n${chunked(page(700))}`,
  `HTTP/1.1 304 Not Modified\r\n${DATE}ETag: "1"\r\n\r\n`,
  `HTTP/1.1 404 Not Found\r\nConnection: close\r\n${sized(page(20))}`,
  `HTTP/1.1 302 Found\r\n${DATE}Location: /\r\n${sized("")}`,
  `${OK}${sized(page(150_000))}`,
  `HTTP/1.1 101 Switching Protocols\r\n${SWITCH}Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n`,
].map((text) => Buffer.from(text));

export function responseTo(target: string): Buffer {
  return RESPONSES[Number(target[1] ?? 0)];
}

const PROGRAM = "user-agent: router2g\r\naccept: */*\r\n";
const BROWSER = [
  `user-agent: Mozilla/5.0 ${page(100)}`,
  'sec-ch-ua-platform: "Linux"',
  "sec-ch-ua-mobile: ?0",
  "accept: text/css,*/*;q=0.1",
  "sec-fetch-site: same-origin",
  "sec-fetch-dest: style",
  `referer: https://${HOST}/`,
  "accept-encoding: gzip, deflate, br, zstd",
  "accept-language: en-US,en;q=0.9",
  `cookie: session=${page(130)}`,
  "cookie: theme=dark",
  "priority: u=0\r\n",
].join("\r\n");
const FORWARDED = `${PROGRAM}x-forwarded-for: 192.0.2.1\r\nx-forwarded-proto: https\r\nx-forwarded-port: 443\r\n`;

const get = (target: string, lines: string): Sample => ({ method: "GET", target, lines, body: "" });

export const COMMON_SAMPLES: Sample[] = [
  get("/", PROGRAM),
  get("/0/assets/style.css?v=1", BROWSER),
  get("/1/page", BROWSER),
  get("/2/list?page=2", `${FORWARDED}authorization: Bearer token\r\n`),
  get("/3/logo.svg", `${BROWSER}if-none-match: "1"\r\n`),
  { method: "POST", target: "/0/api", lines: `${PROGRAM}content-type: application/json\r\n`, body: page(200) },
];

/** These cost more: a new backend connection, or a long body. */
export const RARE_SAMPLES: Sample[] = [
  get("/4/missing", PROGRAM),
  get("/6/download", BROWSER),
  { method: "HEAD", target: "/5", lines: PROGRAM, body: "" },
  { method: "PUT", target: "/5/file", lines: PROGRAM, body: page(3000) },
];

export function asHttp1({ method, target, lines, body }: Sample, host: string, connection: string): string {
  const rest = body === "" ? "\r\n" : method === "PUT" ? chunked(body) : sized(body);
  return `${method} ${target} HTTP/1.1\r\nHost: ${host}\r\n${connection}${lines}${rest}`;
}

export const WEBSOCKET_HANDSHAKE = asHttp1(
  get("/7/socket", `${PROGRAM}Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n`),
  HOST,
  SWITCH,
);
