// Many routes, and many endpoints on one route.
import assert from "node:assert/strict";
import { HTTP1_DOWNSTREAMS } from "../../../testkit/index.js";
import { listOf, many } from "../../../testkit/many.js";

const [PLAIN] = HTTP1_DOWNSTREAMS;
const REQUESTS = 400;
/** It has no factor in common with `REQUESTS`. */
const STRIDE = 163;
const ADDRESSES = 20;
const APP = "00000000-0000-4000-8000-000000000000";

/** The place among `size` of one of the requests, which cover them evenly and out of order. */
const spread = (index, size) => Math.floor((((index * STRIDE) % REQUESTS) * size) / REQUESTS);

/** Some may expire before the last is registered, so the two are measured together. */
function expire(rig, messages, step) {
  return step("registering and expiring", messages.length, async () => {
    await rig.publish(
      "register",
      messages.map((message) => ({ ...message, stale_threshold_in_seconds: 1 })),
    );
    await rig.until(({ routes }) => routes === 0);
  });
}

/** @type {import("./rig.js").Dimension} */
export const ROUTES = {
  name: "routes",
  usual: 2000,
  async round(rig, size, step) {
    const uriOf = (index) => [`app${index}.test`, `*.app${index}.test`, `shared.test/app${index}`][index % 3];
    const endpoints = await rig.endpoints(ADDRESSES);
    const messages = listOf(size, (index) => ({ ...endpoints[index % ADDRESSES], uris: [uriOf(index)] }));
    await step("registering", size, () => rig.publish("register", messages));
    assert.equal((await rig.daemon.status()).routes, size);
    await step("a heartbeat", size, () => rig.publish("register", messages));
    await step("a request", REQUESTS, () =>
      rig.send(PLAIN, REQUESTS, (index) => {
        const [host, path = ""] = uriOf(spread(index, size)).replace("*", "www").split("/");
        return { host, target: `/${path}` };
      }),
    );
    await step("listing", size, () => rig.daemon.control.call("routes", {}));
    await step("unregistering", size, () => rig.publish("unregister", messages));
    assert.equal((await rig.daemon.status()).routes, 0);
    await expire(rig, messages, step);
  },
};

/** @type {import("./rig.js").Dimension} */
export const STATIC_ROUTES = {
  name: "static routes",
  usual: 500,
  async round(rig, size, step) {
    const routes = listOf(size, (index) => `app${index}.test=127.0.0.1:${rig.app.port}`);
    await step("a reload that adds them", size, () => rig.reload({ routes }));
    assert.equal((await rig.daemon.status()).routes, size);
    await step("a reload that removes them", size, () => rig.reload());
  },
};

/** @type {import("./rig.js").Dimension} */
export const ENDPOINTS = {
  name: "endpoints on a route",
  usual: 1000,
  settings: { zone: "here", unregister_grace: "never" },
  async round(rig, size, step) {
    const host = "big.test";
    const endpoints = await rig.endpoints(size);
    const instances = (id) =>
      endpoints.map((endpoint, index) => ({
        ...endpoint,
        uris: [host, "alias.test"],
        app: APP,
        private_instance_id: id + index,
        private_instance_index: index,
      }));
    // No connection to the app is kept, or the smaller route would have more to use again.
    const requests = (name, fieldsOf = () => ({})) =>
      step(name, REQUESTS, () =>
        rig.send(PLAIN, REQUESTS, (index) => ({ host, target: "/once", fields: fieldsOf(index) })),
      );

    await step("registering", size, () => rig.publish("register", instances("old")));
    await step("replacing", size, () => rig.publish("register", instances("new")));
    await requests("a request in turn");
    await requests("a sticky request", (index) => ({ Cookie: `JSESSIONID=1; __VCAP_ID__=new${spread(index, size)}` }));
    await requests("a request for one instance", (index) => ({ "X-Cf-App-Instance": `${APP}:${spread(index, size)}` }));
    await rig.reload({ balancing: "least-connection" });
    await requests("a request by least-connection");
    await rig.reload({ prefer_zone: true });
    await requests("a request with none in its zone");
    await rig.reload();

    const open = async () => (await PLAIN.connect(rig.daemon)).openWebSocket({ host }).tunnel();
    let tunnels;
    await step("a WebSocket", REQUESTS, async () => (tunnels = await many(REQUESTS, open, 1)));
    for (const tunnel of tunnels) tunnel.close();
    await rig.until(({ workers }) => workers[0].connections === 0);

    await rig.daemon.control.call("drain", { uri: host, target: endpoints.at(-1) });
    await step("unregistering, with one drained", size, () => rig.publish("unregister", instances("new")));
    assert.equal((await rig.daemon.status()).routes, 0);
    await expire(rig, instances("brief"), step);
  },
};
