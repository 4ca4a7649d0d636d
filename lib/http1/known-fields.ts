import { TOKEN } from "./grammar.js";

/** The fields that the router acts on, a bit each. All others pass through without being looked at. */
export const enum Field {
  None = 0,
  Host = 1 << 0,
  ContentLength = 1 << 1,
  TransferEncoding = 1 << 2,
  Connection = 1 << 3,
  Upgrade = 1 << 4,
  TE = 1 << 5,
  /** The rest of those that concern one connection only. */
  OtherHopByHop = 1 << 6,
  Expect = 1 << 7,
  Date = 1 << 8,
  ForwardedFor = 1 << 9,
  ForwardedProto = 1 << 10,
  /** The rest of those in which a proxy tells of its client. */
  OtherForwarding = 1 << 11,
  RequestId = 1 << 12,
  RequestStart = 1 << 13,
  /** Those in which the router names the app instance that it chose. */
  Instance = 1 << 14,
  ProxySignature = 1 << 15,
  IdempotencyKey = 1 << 16,
  ClientCert = 1 << 17,
  StrictTransportSecurity = 1 << 18,
  AppInstance = 1 << 19,
  Hops = 1 << 20,
  /** One of the above with underscores for hyphens, which CGI and its heirs take for the real thing. */
  Lookalike = 1 << 21,

  // These are only read.
  ProcessInstance = 1 << 22,
  UserAgent = 1 << 23,
  Cookie = 1 << 24,
  SetCookie = 1 << 25,

  Framing = ContentLength | TransferEncoding,
  HopByHop = Connection | Upgrade | TE | OtherHopByHop,
  Forwarding = ForwardedFor | ForwardedProto | OtherForwarding,
  Guarded = (1 << 22) - 1,
}

const NAMES = new Map<string, Field>([
  ["host", Field.Host],
  ["content-length", Field.ContentLength],
  ["transfer-encoding", Field.TransferEncoding],
  ["connection", Field.Connection],
  ["upgrade", Field.Upgrade],
  ["te", Field.TE],
  ["keep-alive", Field.OtherHopByHop],
  ["proxy-connection", Field.OtherHopByHop],
  ["proxy-authenticate", Field.OtherHopByHop],
  ["proxy-authorization", Field.OtherHopByHop],
  ["http2-settings", Field.OtherHopByHop],
  ["expect", Field.Expect],
  ["date", Field.Date],
  ["x-forwarded-for", Field.ForwardedFor],
  ["x-forwarded-proto", Field.ForwardedProto],
  ["x-forwarded-client-cert", Field.ClientCert],
  ["strict-transport-security", Field.StrictTransportSecurity],
  ["forwarded", Field.OtherForwarding],
  ["x-real-ip", Field.OtherForwarding],
  ["x-vcap-request-id", Field.RequestId],
  ["x-request-start", Field.RequestStart],
  ["x-cf-applicationid", Field.Instance],
  ["x-cf-instanceindex", Field.Instance],
  ["x-cf-instanceid", Field.Instance],
  ["x-cf-proxy-signature", Field.ProxySignature],
  ["x-cf-app-instance", Field.AppInstance],
  ["x-cf-process-instance", Field.ProcessInstance],
  ["router2g-hops", Field.Hops],
  ["user-agent", Field.UserAgent],
  ["cookie", Field.Cookie],
  ["set-cookie", Field.SetCookie],
  ["idempotency-key", Field.IdempotencyKey],
  ["x-idempotency-key", Field.IdempotencyKey],
]);

const FORWARDING_PREFIX = Buffer.from("x-forwarded-");
const HYPHEN = 0x2d;
const UNDERSCORE = 0x5f;

/** A name is looked for among those of its length, so most are ruled out by their first byte. */
const BY_LENGTH: { name: Uint8Array; field: Field }[][] = [];
for (const [name, field] of NAMES) {
  while (BY_LENGTH.length <= name.length) BY_LENGTH.push([]);
  BY_LENGTH[name.length].push({ name: Buffer.from(name), field });
}

/** Returns `field` if the bytes start with `name`, in any case. */
function compare(bytes: Uint8Array, start: number, name: Uint8Array, field: Field): Field {
  for (let index = 0; index < name.length; index++) {
    const byte = TOKEN[bytes[start + index]];
    if (byte === name[index]) continue;
    if (byte !== UNDERSCORE || name[index] !== HYPHEN || field > Field.Guarded) return Field.None;
    field = Field.Lookalike;
  }
  return field;
}

export function identifyField(bytes: Uint8Array, start: number, end: number): Field {
  const length = end - start;
  if (length < BY_LENGTH.length) {
    const candidates = BY_LENGTH[length];
    for (let index = 0; index < candidates.length; index++) {
      const field = compare(bytes, start, candidates[index].name, candidates[index].field);
      if (field !== Field.None) return field;
    }
  }
  return length > FORWARDING_PREFIX.length
    ? compare(bytes, start, FORWARDING_PREFIX, Field.OtherForwarding)
    : Field.None;
}
