import { BlockList } from "node:net";

const MAPPED = "::ffff:";
const isV6 = (address: string): boolean => address.includes(":");

function numberOf(v4: string): number {
  let [number, part] = [0, 0];
  for (let at = 0; at < v4.length; at++) {
    if (v4[at] === ".") [number, part] = [(number << 8) | part, 0];
    else part = part * 10 + v4.charCodeAt(at) - 0x30;
  }
  return (number << 8) | part;
}

/** IP addresses and CIDR ranges. */
export class AddressList {
  private readonly ranges = new BlockList();
  private readonly isEmpty: boolean;
  /** `BlockList` takes microseconds over an address, so IPv4 is checked here, unless a range of IPv6 may hold it. */
  private v4Ranges: { start: number; mask: number }[] | null = [];

  constructor(entries: readonly string[]) {
    this.isEmpty = entries.length === 0;
    for (const entry of entries) {
      const [address, length = isV6(entry) ? 128 : 32] = entry.split("/") as [string, string?];
      const bits = Number(length);
      this.ranges.addSubnet(address, bits, isV6(address) ? "ipv6" : "ipv4");
      if (!isV6(address)) this.v4Ranges?.push({ start: numberOf(address), mask: bits === 0 ? 0 : -1 << (32 - bits) });
      else if (mayHoldV4(address, bits)) this.v4Ranges = null;
    }
  }

  includes(address: string): boolean {
    if (this.isEmpty) return false;
    if (isV6(address) || this.v4Ranges === null) return this.ranges.check(address, isV6(address) ? "ipv6" : "ipv4");
    const number = numberOf(address);
    return this.v4Ranges.some(({ start, mask }) => ((number ^ start) & mask) === 0);
  }
}

/** An IPv4 address counts as its mapped form. */
function mayHoldV4(address: string, bits: number): boolean {
  const wider = new BlockList();
  wider.addSubnet(address, Math.min(bits, 96), "ipv6");
  return wider.check(`${MAPPED}0.0.0.0`, "ipv6");
}
