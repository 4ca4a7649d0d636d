import { isIP } from "node:net";
import { isUnixSocket } from "../routing/changes.js";

export function isName(host: string): boolean {
  return !isIP(host) && !isUnixSocket(host);
}
