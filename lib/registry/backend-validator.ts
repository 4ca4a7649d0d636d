import type { Target } from "../config/router-settings.js";
import { formatAddress, isUnixSocket } from "../routing/changes.js";
import { BadMessage } from "./announcement.js";
import { Forbidden } from "./forbidden.js";
import { isName } from "./hosts.js";

/** A registration that is well formed, but leads where no backend may be. */
export class ForbiddenBackend extends BadMessage {}

/** Checks where a registration leads, by what is known of its host's name so far. */
export class BackendValidator {
  forbidden = new Forbidden([]);

  /** `addressesOf` gives all that a name last stood for, allowed or not. */
  constructor(private readonly addressesOf: (name: string) => readonly string[] = () => []) {}

  /**
   * Why nothing may be sent there, or null. The ranges are no reason to refuse a name: workers are given only those of
   * its addresses that are allowed. That cannot be done for a port, since other endpoints may share the name.
   */
  whyForbidden({ host, port }: Target): string | null {
    if (isUnixSocket(host)) return null;
    const isNamed = isName(host);
    if (!isNamed && this.forbidden.hasAddress(host)) return `${host} is in forbidden_backends`;
    if (!this.forbidden.hasPort(port)) return null;
    const isOwn = (isNamed ? this.addressesOf(host) : [host]).some((ip) => this.forbidden.isStatusPort(ip, port));
    return isOwn ? `${formatAddress(host, port)} is the router's own status port` : null;
  }

  /** Whether a resolver's next answer could make it forbidden. */
  dependsOnDns({ host, port }: Target): boolean {
    return this.forbidden.hasPort(port) && isName(host);
  }

  /** Throws `ForbiddenBackend`. It is for a command, whose user can also be told of a name that has no address left. */
  assertAllowed(target: Target): void {
    const addresses = this.addressesOf(target.host);
    const areAllForbidden = addresses.length > 0 && addresses.every((ip) => this.forbidden.hasAddress(ip));
    const cause = areAllForbidden
      ? `${target.host} is ${addresses[0]}, which is in forbidden_backends`
      : this.whyForbidden(target);
    if (cause) throw new ForbiddenBackend(`${cause}\nNo route may lead there. Give another address.`);
  }
}
