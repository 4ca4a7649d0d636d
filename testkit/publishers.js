// The three programs that register routes on a platform, as each behaves on the bus.
import { createInbox } from "nats";

const sender = (client) => (subject, message) => {
  if (!client.isClosed()) client.publish(subject, JSON.stringify(message));
};

/** A 2012 DEA has no timer: it registers at its start, and again on each `router.start`. */
export function runDea(client, { host, port }, uri) {
  const identity = { dea: "0-9f2c", app: 42, host, port, uris: [uri] };
  const register = () => sender(client)("router.register", { ...identity, tags: { framework: "node", runtime: null } });
  client.subscribe("router.start", { callback: register });
  register();
  return { unregister: () => sender(client)("router.unregister", identity) };
}

/** The route-emitter greets until a router answers, and then keeps the interval that it is told. */
export function runEmitter(t, client, { host, port }, uri) {
  const message = {
    ...{ host, port, uris: [uri], app: "6f1e4c0a-0000-4000-8000-000000000001", protocol: "http1", options: {} },
    ...{ private_instance_id: "6f1e", private_instance_index: "0", availability_zone: "z1", isolation_segment: "" },
    ...{ tags: { component: "route-emitter" }, endpoint_updated_at_ns: 2 ** 60 },
  };
  const emitter = { intervals: [] };
  const inbox = createInbox();
  const greet = () => client.publish("router.greet", "", { reply: inbox });
  const register = () => sender(client)("router.register", message);
  let timer = setInterval(greet, 1000);
  function callback(_error, start) {
    if (start.data.length === 0) return;
    const seconds = start.json().minimumRegisterIntervalInSeconds;
    emitter.intervals.push(seconds);
    clearInterval(timer);
    // A `router.start` may come after the teardown.
    timer = setInterval(register, seconds * 1000).unref();
    setTimeout(register, 50);
  }
  for (const subject of [inbox, "router.start"]) client.subscribe(subject, { callback });
  greet();
  t.teardown(() => clearInterval(timer));
  return emitter;
}

/** route-registrar listens to nothing, and keeps its own timer. */
export function runRegistrar(t, client, { host, port }, uri, interval) {
  const message = { host, port, uris: [uri], tags: null, private_instance_id: "c1d2", route_service_url: "" };
  const timer = setInterval(() => sender(client)("router.register", message), interval);
  t.teardown(() => clearInterval(timer));
}
