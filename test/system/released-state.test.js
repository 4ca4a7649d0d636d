// The fixtures are what commit e6ea517 wrote, and each listing is what its `/routes` then showed. Never edit them.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { RELEASE } from "#lib/processes/master/settings/preflight";
import { NodeStore } from "#lib/cluster/store";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { Table } from "#lib/registry/table";
import { filesUnder } from "../../scripts/project.js";
import { recordingLog } from "../processes/master/recording-log.js";
import { closedPort, request, ROOT, startApp, startDaemon, temporaryDirectory } from "../../testkit/index.js";
import { routesOf } from "../../testkit/operator.js";

const FIXTURES = join(ROOT, "test/fixtures/e6ea517");
/** The last time in the saved table. */
const WRITTEN_AT = 1798752632632;
/** The routes whose URIs have percent-escapes lead here. */
const APP_PORT = "61999";

t.jobs = 3;

/** Copies a state directory, as if it had been written just now and for ports that this test holds. */
function restore(t, name, app) {
  const ports = { [APP_PORT]: app?.port };
  const age = Date.now() - WRITTEN_AT;
  const read = (file) =>
    readFileSync(join(FIXTURES, file), "utf8")
      .replace(/\b61\d{3}\b/g, (port) => (ports[port] ??= closedPort(t).port))
      .replace(/(?<="at":)\d+/g, (at) => Number(at) + age);
  const stateDir = temporaryDirectory();
  for (const file of filesUnder(".", join(FIXTURES, name))) {
    mkdirSync(dirname(join(stateDir, file)), { recursive: true });
    writeFileSync(join(stateDir, file), read(join(name, file)));
  }
  return { stateDir, listing: JSON.parse(read(`${name}.listing.json`).replace("?x=1", "?redacted")) };
}

/** A key may spell a tilde either way. */
const byKey = (listing) =>
  Object.fromEntries(Object.entries(listing).map(([key, endpoints]) => [key.replace("%7e", "~"), endpoints]));

const endpointsOf = (listing) =>
  Object.entries(listing)
    .flatMap(([key, endpoints]) => endpoints.map(({ address }) => `${key} ${address}`))
    .sort();

async function open(t, name, settings) {
  const app = await startApp(t);
  const { stateDir, listing } = restore(t, name, app);
  const daemon = await startDaemon(t, { stateDir, settings });
  const [found, wanted] = [byKey(await routesOf(daemon)), byKey(listing)];
  t.strictSame(endpointsOf(found), endpointsOf(wanted), "every endpoint, and no other");
  t.hasStrict(found, wanted, "every field of every endpoint");
  t.notMatch(daemon.stdout, /damaged|dropped saved routes/);

  async function reaches(host, target) {
    t.has(await request(daemon.port, { host, target }), { status: 200, body: "app" }, host + target);
    t.equal(app.requests.at(-1).target, target);
    return app.requests.at(-1).headers;
  }
  await reaches("added.test", "/%7Eann/notes");
  await reaches("added.test", "/a%2Fb/c");
  return { daemon, reaches };
}

for (const version of [1, 2]) {
  t.test(`routes.json ${version} opens whole`, async (t) => void (await open(t, `routes-${version}`)));
}

t.test("routes.json 3 and table.jsonl 1 open whole", async (t) => {
  // With the bus down, only the files can supply the routes.
  const nats = [`nats://${closedPort(t).address}`];
  const { daemon, reaches } = await open(t, "platform", { nats, route_ttl: "1h" });
  await reaches("bus.test", "/a%2Fb");
  t.has(await reaches("bus.test", "/%7Eann"), { "x-cf-applicationid": "ann-guid", "x-cf-instanceindex": "3" });

  await daemon.removeRoute("added.test/%7Eann");
  t.notMatch(readFileSync(join(daemon.stateDir, "routes.json"), "utf8"), /ann"/, "a saved route can be removed");
});

t.test("a route service keeps the secrets in its URL, which the listing hides", async (t) => {
  const { stateDir } = restore(t, "platform");
  const table = new Table({ ...DEFAULT_SETTINGS, stateDir }, recordingLog(), () => {});
  await table.follow();
  const { routeServiceUrl } = table.registry.routes.get("guarded.test").announced;
  t.match(routeServiceUrl, /^https:\/\/user:word@localhost:\d+\/check\?x=1$/);
});

t.test("agent/cluster.json 1 opens whole", async (t) => {
  const store = new NodeStore(join(restore(t, "platform").stateDir, "agent"));
  t.ok(store.load({ warn: (_fields, message) => t.fail(message) }));
  t.strictSame(store.state, {
    setting: { revision: 1, stack: "router2g", id: "e8745f87-dafb-4c2f-bc04-bba0a77472d6" },
    exception: { revision: 1, stack: "legacy" },
    known: [
      ["node-a", 20818],
      ["node-b", 20818],
    ],
  });
  t.equal(store.legacyStatus, 404);
});

t.test("a master or worker of this code never takes over the last release's settings, which lack some", async (t) => {
  t.not(RELEASE, "0.1.0/6");
});
