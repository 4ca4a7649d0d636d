const V6_GROUPS = 8;
const NETWORK_GROUPS = 4;

/** Who an IP address counts as: itself, or for IPv6 its /64. The result is no slice, which would keep a head alive. */
export function clientKey(address: string): string {
  if (!address.includes(":")) return address.split(".").join(".");
  const [before, after = []] = address.replace(/%.*/, "").split("::").map(groupsOf);
  const groups = [...before, ...new Array<number>(V6_GROUPS - before.length - after.length).fill(0), ...after];
  if (groups[5] === 0xffff && groups.slice(0, 5).every((group) => group === 0)) {
    return [groups[6] >> 8, groups[6] & 0xff, groups[7] >> 8, groups[7] & 0xff].join(".");
  }
  return [...groups.slice(0, NETWORK_GROUPS).map((group) => group.toString(16)), ":/64"].join(":");
}

function groupsOf(text: string): number[] {
  return (text === "" ? [] : text.split(":")).flatMap((part) => {
    if (!part.includes(".")) return parseInt(part, 16);
    const [a, b, c, d] = part.split(".").map(Number);
    return [(a << 8) | b, (c << 8) | d];
  });
}
