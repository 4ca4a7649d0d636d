import { idleAddress } from "../scenarios/registrations.js";

/**
 * Routes that fill a table and get no traffic. Each has a loopback address of its own.
 * @param {number} count
 * @returns {{host: string, address: string}[]}
 */
export function idleRoutes(count) {
  return Array.from({ length: count }, (_, index) => ({
    host: `app-${index}.apps.bench.test`,
    address: `${idleAddress(index)}:${61_000 + (index % 1000)}`,
  }));
}
