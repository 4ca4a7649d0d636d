import { randomUUID } from "node:crypto";

/** 127.1.0.0 and up: all on loopback, and clear of 127.0.0.1. */
const FIRST_ADDRESS = 1 << 16;
const STAMP = '"endpoint_updated_at_ns":';

/**
 * @param {number} index
 * @returns {string} a loopback address that no other index has
 */
export function idleAddress(index) {
  const address = FIRST_ADDRESS + index;
  return `127.${(address >> 16) & 255}.${(address >> 8) & 255}.${address & 255}`;
}

/**
 * A `router.register` message with the fields and tags that Cloud Foundry's route-emitter sends.
 * @param {string} uri
 * @param {string} host
 * @param {number} port
 * @param {number} index apps are numbered; ten share a space, and a hundred an organisation
 * @returns {Buffer}
 */
export function registration(uri, host, port, index) {
  const app = randomUUID();
  const instance = randomUUID().slice(0, 28);
  const sharedId = (kind, number) => `${number.toString(16).padStart(8, "0")}-${kind}-4c1d-9a57-3e8f0b6d2c41`;
  const [space, organisation] = [Math.floor(index / 10), Math.floor(index / 100)];
  const message = {
    host,
    port,
    uris: [uri],
    app,
    protocol: "http1",
    private_instance_id: instance,
    private_instance_index: "0",
    server_cert_domain_san: instance,
    availability_zone: `z${1 + (index % 3)}`,
    endpoint_updated_at_ns: Date.now() * 1e6,
    tags: {
      component: "route-emitter",
      app_id: app,
      app_name: `app-${index}`,
      instance_id: "0",
      organization_id: sharedId("0001", organisation),
      organization_name: `org-${organisation}`,
      process_id: app,
      process_instance_id: instance,
      process_type: "web",
      source_id: app,
      space_id: sharedId("0002", space),
      space_name: `space-${space}`,
    },
  };
  return Buffer.from(JSON.stringify(message));
}

/**
 * The least that a `router.register` message can say.
 * @param {string} uri
 * @param {string} host
 * @param {number} port
 * @returns {Buffer}
 */
export function shortRegistration(uri, host, port) {
  return Buffer.from(JSON.stringify({ host, port, uris: [uri] }));
}

/**
 * Writes the present time into a `registration`, as some publishers do in each heartbeat.
 * @param {Buffer} message
 * @returns {Buffer} the same
 */
export function restamp(message) {
  message.write(String(Date.now()), message.indexOf(STAMP) + STAMP.length);
  return message;
}
