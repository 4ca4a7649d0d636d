// Clients for cases about limits on connections and rates.
import { WEBSOCKET_OFFER } from "./frames.js";
import { formatHead } from "./messages.js";
import { eventually } from "./waiting.js";

export const host = "app.test";

let addresses = 0;
export const newAddress = () => `127.0.1.${++addresses}`;

export async function ask(wire, fields) {
  wire.write(formatHead("GET / HTTP/1.1", { Host: host, ...fields }));
  return wire.readMessage();
}

export async function connect(t, daemon, localAddress) {
  const wire = await daemon.connect({ localAddress });
  t.teardown(() => wire.close());
  return wire;
}

export async function openWebSocket(t, daemon, localAddress, fields) {
  const wire = await connect(t, daemon, localAddress);
  wire.write(formatHead("GET / HTTP/1.1", { Host: host, ...WEBSOCKET_OFFER, ...fields }));
  t.equal((await wire.readHead()).status, 101);
  return wire;
}

export async function visit(daemon, localAddress, fields) {
  const wire = await daemon.connect({ localAddress });
  return ask(wire, fields).finally(() => wire.close());
}

/** A slow machine earns tokens back, so a rate is met by asking until it refuses. */
export async function untilLimited(send) {
  for (let served = 0; served < 500; served++) {
    const response = await send();
    if (response.status >= 429) return { served, response };
  }
  throw new Error("nothing was refused");
}

export const untilServed = (send) => eventually(async () => (await send()).status === 200, "a request to be let in");
