// Limits on a message from the bus.
import { eventually } from "../index.js";
import { listOf } from "../many.js";
import { atMost, KIB } from "./edge.js";

/** Low enough that the server will carry a hundred times as much. No reload changes them. */
export const BUS_SETTINGS = { max_message: 80 * KIB, max_names: 50 };
export const BUS_PAYLOAD = 8 * KIB * KIB;

/**
 * @param {import("./step.js").Step} step
 * @param {(message: object) => object} alter
 * @returns {Promise<string>} "taken", or the cause that the log gives
 */
async function register(step, alter) {
  const { daemon, server, host } = step;
  const before = await daemon.status();
  await daemon.bus.publish("router.register", alter({ host: server.host, port: server.port, uris: [`bus.${host}`] }));
  const after = await eventually(async () => {
    const status = await daemon.status();
    return (status.routes > before.routes || status.bad_bus_messages > before.bad_bus_messages) && status;
  }, "the message to be taken or dropped");
  return after.routes > before.routes ? "taken" : `log: ${(await step.line({ subject: "router.register" })).cause}`;
}

const onBus = (limit, edge, alter) =>
  atMost(limit, {
    ...edge,
    passes: "taken",
    attempt: (step, size) => register(step, (message) => alter(message, size)),
  });

/** A hundred times these would be dropped as too large a message. */
const farthest = BUS_SETTINGS.max_message - KIB;

/** @type {import("./edge.js").Edge[]} */
export const BUS = [
  onBus(
    BUS_SETTINGS.max_message,
    { name: "a bus message", covers: ["bus.max_message"], says: "bus.max_message" },
    (message, size) => ({ ...message, pad: "p".repeat(size - JSON.stringify({ ...message, pad: "" }).length) }),
  ),
  onBus(
    BUS_SETTINGS.max_names,
    { name: "URIs in a message", covers: ["bus.max_names"], says: "bus.max_names" },
    (message, count) => ({ ...message, uris: listOf(count, (index) => `n${index}.c${count}`) }),
  ),
  onBus(256, { name: "an instance's id", says: "at most 256 characters" }, (message, size) => ({
    ...message,
    private_instance_id: "i".repeat(size),
  })),
  onBus(2048, { name: "a URI", says: "longer than 2048 characters", farthest }, (message, size) => ({
    ...message,
    uris: [`${message.uris[0]}/`.padEnd(size, "p")],
  })),
  onBus(2048, { name: "a route service's URL", says: "longer than 2048 characters", farthest }, (message, size) => ({
    ...message,
    route_service_url: `https://127.0.0.1:${message.port}/`.padEnd(size, "p"),
  })),
];
