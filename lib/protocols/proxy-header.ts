// The PROXY protocol, versions 1 and 2, by which a load balancer tells whose connection it is passing on.
import { isIPv4, isIPv6 } from "node:net";
import { canonicalIp } from "../base/ip.js";

export interface ProxyHeader {
  length: number;
  /** Null where the balancer speaks for itself, as in a health check, or for a client that has no IP address. */
  peer: { address: string; port: number } | null;
}

type Reading = ProxyHeader | "incomplete" | "invalid";

const TEXT_SIGNATURE = Buffer.from("PROXY ");
const LONGEST_TEXT = 107;
const TEXT =
  /^PROXY (?:UNKNOWN(?: [^\r\n]*)?|TCP([46]) ([\da-fA-F.:]+) ([\da-fA-F.:]+) (0|[1-9]\d{0,4}) (0|[1-9]\d{0,4}))\r\n/;
const BINARY_SIGNATURE = Buffer.from("\r\n\r\n\0\r\nQUIT\n");
const BINARY_HEAD = 16;
const enum Command {
  Local = 0x20,
  Proxy = 0x21,
}
const enum Family {
  Tcp4 = 0x11,
  Tcp6 = 0x21,
}

/** Whether the bytes start with `prefix`, or might once there are more of them. */
export function mayStartWith(bytes: Buffer, prefix: Buffer): boolean {
  const length = Math.min(bytes.length, prefix.length);
  return prefix.compare(bytes, 0, length, 0, length) === 0;
}

export function readProxyHeader(bytes: Buffer): Reading {
  if (mayStartWith(bytes, TEXT_SIGNATURE)) return readText(bytes.latin1Slice(0, Math.min(bytes.length, LONGEST_TEXT)));
  return mayStartWith(bytes, BINARY_SIGNATURE) ? readBinary(bytes) : "invalid";
}

function readText(text: string): Reading {
  if (!text.includes("\n")) return text.length < LONGEST_TEXT ? "incomplete" : "invalid";
  const [line, version, source, destination, port, destinationPort] = TEXT.exec(text) ?? [];
  if (line === undefined) return "invalid";
  if (version === undefined) return { length: line.length, peer: null };
  const isAddress = version === "4" ? isIPv4 : isIPv6;
  if (!isAddress(source) || !isAddress(destination) || Math.max(Number(port), Number(destinationPort)) > 0xffff) {
    return "invalid";
  }
  return { length: line.length, peer: { address: canonicalIp(source), port: Number(port) } };
}

function readBinary(bytes: Buffer): Reading {
  if (bytes.length < BINARY_HEAD) return "incomplete";
  const [command, family] = bytes.subarray(12);
  const length = BINARY_HEAD + bytes.readUInt16BE(14);
  const isKnownFamily = family >> 4 <= 3 && (family & 0xf) <= 2;
  // With LOCAL the family is to be ignored.
  if (command !== Command.Local && (command !== Command.Proxy || !isKnownFamily)) return "invalid";
  if (bytes.length < length) return "incomplete";
  if (command === Command.Local || (family !== Family.Tcp4 && family !== Family.Tcp6)) return { length, peer: null };

  const size = family === Family.Tcp4 ? 4 : 16;
  if (length < BINARY_HEAD + 2 * size + 4) return "invalid";
  const source = bytes.subarray(BINARY_HEAD, BINARY_HEAD + size);
  const address = size === 4 ? source.join(".") : canonicalIp(source.toString("hex").replace(/.{4}(?!$)/g, "$&:"));
  return { length, peer: { address, port: bytes.readUInt16BE(BINARY_HEAD + 2 * size) } };
}
