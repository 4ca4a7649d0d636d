const SIGNATURE = Buffer.from("\r\n\r\n\0\r\nQUIT\n");

/** A header of version 2. `hex` is what follows the length: addresses, ports and TLVs. */
export function binaryHeader(command, family, hex = "") {
  const rest = Buffer.from(hex.replaceAll(" ", ""), "hex");
  return Buffer.concat([SIGNATURE, Buffer.of(command, family, rest.length >> 8, rest.length & 0xff), rest]);
}

const text = (line) => Buffer.from(`PROXY ${line}\r\n`);
const V4 = "c0000207 7f000001 3039 01bb";
const V6 = `20010db8${"0".repeat(20)}0007 ${"0".repeat(31)}1 3039 01bb`;
const TLVS = `01 0002 6832 04 0400 ${"00".repeat(1024)}`;

/** Each is `[bytes, address]`, with null where the header names no client. The port is 12345. */
export const GOOD_HEADERS = {
  "1, IPv4": [text("TCP4 192.0.2.7 127.0.0.1 12345 443"), "192.0.2.7"],
  "1, IPv6": [text("TCP6 2001:0DB8:0:0::7 ::1 12345 443"), "2001:db8::7"],
  "1, IPv4 inside IPv6": [text("TCP6 ::ffff:192.0.2.7 ::1 12345 443"), "192.0.2.7"],
  "1, UNKNOWN": [text("UNKNOWN"), null],
  "1, UNKNOWN at the greatest length": [text("UNKNOWN ".padEnd(99, "f")), null],
  "2, IPv4": [binaryHeader(0x21, 0x11, V4), "192.0.2.7"],
  "2, IPv6": [binaryHeader(0x21, 0x21, V6), "2001:db8::7"],
  "2, with TLVs": [binaryHeader(0x21, 0x11, V4 + TLVS), "192.0.2.7"],
  "2, LOCAL": [binaryHeader(0x20, 0), null],
  "2, LOCAL with addresses": [binaryHeader(0x20, 0x11, V4), null],
  "2, LOCAL with a family that is to be ignored": [binaryHeader(0x20, 0xff), null],
  "2, unspecified": [binaryHeader(0x21, 0), null],
  "2, a Unix socket": [binaryHeader(0x21, 0x31, "00".repeat(216)), null],
};

export const BAD_HEADERS = {
  none: Buffer.from("GET / HTTP/1.1\r\n"),
  "a bare LF": Buffer.from("PROXY TCP4 192.0.2.7 127.0.0.1 1 2\n"),
  "the wrong family": text("TCP4 ::1 ::1 1 2"),
  "lower case": text("tcp4 192.0.2.7 127.0.0.1 1 2"),
  "a leading zero": text("TCP4 192.0.2.07 127.0.0.1 1 2"),
  "a port too large": text("TCP4 192.0.2.7 127.0.0.1 65536 2"),
  "a missing port": text("TCP4 192.0.2.7 127.0.0.1 1"),
  "a line too long": text("UNKNOWN ".padEnd(100, "f")),
  "version 3": binaryHeader(0x31, 0x11, V4),
  "an unknown command": binaryHeader(0x22, 0x11, V4),
  "an unknown family": binaryHeader(0x21, 0x41, V4),
  "addresses cut short": binaryHeader(0x21, 0x21, V4),
};
