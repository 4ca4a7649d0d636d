import { BlockList, isIPv6 } from "node:net";

const familyOf = (address: string): "ipv4" | "ipv6" => (isIPv6(address) ? "ipv6" : "ipv4");

/** IP addresses and CIDR ranges. */
export class AddressList {
  private readonly ranges = new BlockList();
  private readonly isEmpty: boolean;

  constructor(entries: readonly string[]) {
    this.isEmpty = entries.length === 0;
    for (const entry of entries) {
      const [address, bits] = entry.split("/") as [string, string?];
      if (bits === undefined) this.ranges.addAddress(address, familyOf(address));
      else this.ranges.addSubnet(address, Number(bits), familyOf(address));
    }
  }

  includes(address: string): boolean {
    return !this.isEmpty && this.ranges.check(address, familyOf(address));
  }
}
