import t from "tap";
import { CLEARTEXT_DOWNSTREAMS, runCases, startApp, startRawBackend } from "../../../testkit/index.js";

const KEYS = Array.from({ length: 24 }, (_, index) => index + 2);

function register({ daemon, host: uri }, { host, port }, options) {
  return daemon.control.call("register", { announcement: { host, port, uris: [uri], options } });
}

async function startApps(t, stage, ...optionsOfEach) {
  for (const [index, options] of optionsOfEach.entries())
    await register(stage, await startApp(t, { name: "abc"[index] }), options);
}

const answers = (stage, requestOf) => Promise.all(KEYS.map(async (key) => (await stage.fetch(requestOf(key))).body));
const countOf = (list, name) => list.filter((it) => it === name).length;

const hashesOn = (options, requestOf) => async (t, stage) => {
  await startApps(t, stage, options, options, options);
  const first = await answers(stage, requestOf);
  t.ok(new Set(first).size > 1, "keys spread");
  t.equal(new Set(await answers(stage, () => requestOf(2))).size, 1);
  await register(stage, stage.closedPort(), { ...options, weight: 1000 });
  t.same(await answers(stage, requestOf), first, "past an endpoint that fails, each key goes where it went");
};

const BY_TENANT = { loadbalancing: "hash", hash_header: "X-Tenant" };

const cases = {
  "a header": hashesOn(BY_TENANT, (key) => ({ fields: { "x-tenant": `t${key}` } })),
  "a cookie": hashesOn({ loadbalancing: "hash:cookie:Sid" }, (key) => ({
    fields: { cookie: `other=${Math.random()}; Sid=${key}` },
  })),
  "the client": hashesOn({ loadbalancing: "hash:client" }, (key) => ({ localAddress: `127.0.0.${key}` })),

  async "requests with no key take turns, by weight, and the listing shows the options"(t, stage) {
    await startApps(t, stage, { ...BY_TENANT, weight: 3, health_path: "/up" }, {});
    t.equal(countOf(await answers(stage, () => ({})), "a"), 18);
    t.match((await stage.daemon.control.call("routes", {}))[stage.host][0], {
      load_balancing_algorithm: "hash",
      hash_header: "x-tenant",
      weight: 3,
      health_path: "/up",
    });
  },

  async "hash_balance passes on what one key has too much of"(t, stage) {
    const backends = [await startRawBackend(t), await startRawBackend(t)];
    for (const backend of backends) await register(stage, backend, { ...BY_TENANT, hash_balance: 1.25 });
    for (let sent = 0; sent < 3; sent++) await stage.send({ fields: { "x-tenant": "busy" } });
    const heads = await Promise.all(backends.map(async (backend) => (await backend.accept()).readHead()));
    t.same(
      heads.map(({ fields }) => fields.get("x-tenant")),
      ["busy", "busy"],
    );
  },
};

t.test("hashing and weights", async (t) =>
  runCases(t, { downstreams: CLEARTEXT_DOWNSTREAMS, settings: { rest: "10m" }, everyDownstream: cases }),
);
