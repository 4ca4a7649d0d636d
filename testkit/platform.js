import { startApp } from "./backends.js";
import { startBus } from "./bus.js";
import { startDaemon } from "./daemon.js";
import { routesOf } from "./operator.js";
import { reloadWith } from "./reloading.js";
import { eventually } from "./waiting.js";
import { request } from "./wire.js";

/** A daemon on a bus, for cases that run one after another. `fixed` holds the settings that all of them have. */
export async function startPlatform(t, fixed = {}) {
  const bus = await startBus(t);
  const daemon = await startDaemon(t, { settings: fixed, args: ["--nats", bus.url, "--warmup", "0s"] });

  /** Messages are taken in order, so a later one that shows in the table vouches for those before it. */
  let marks = 0;
  async function publish(subject, message) {
    const mark = `mark${++marks}.test`;
    await bus.publish(subject, message);
    await bus.publish("router.register", { host: "127.0.0.1", port: 9, uris: [mark] });
    await eventually(async () => (await routesOf(daemon))[mark], "the bus's messages to be read");
    // This command returns once the workers have all that came before it.
    await daemon.addRoute("settled.test", "127.0.0.1:9");
  }

  const describe = (uri, { host, port }, fields) => ({ host, port, uris: [uri], ...fields });
  const register = (...endpoint) => publish("router.register", describe(...endpoint));
  return {
    daemon,
    register,
    unregister: (...endpoint) => publish("router.unregister", describe(...endpoint)),
    configure: (settings) => reloadWith(daemon, { ...fixed, ...settings }),
    fetch: (host, options) => request(daemon.port, { host, ...options }),

    /** Starts and registers an app for each of `instances`, which holds the fields of its registration by its name. */
    async apps(t, uri, instances, options) {
      const apps = {};
      for (const [name, fields] of Object.entries(instances)) {
        apps[name] = await startApp(t, { name, ...options?.(name) });
        await register(uri, apps[name], { private_instance_id: name, ...fields });
      }
      return apps;
    },

    /** The bodies of `count` answers, sorted. */
    async answers(count, host, options) {
      const bodies = [];
      while (bodies.length < count) bodies.push((await request(daemon.port, { host, ...options })).body);
      return bodies.sort();
    },
  };
}
