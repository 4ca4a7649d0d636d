import t from "tap";
import { casesFrom, formatHead, PROTOCOL_DOWNSTREAMS, runCases, startApp } from "../../../testkit/index.js";

const UNCHANGED_TARGETS = [
  "/projects/team%2Frepo",
  "//",
  "//a/b",
  "/a//b",
  "/?x=1;y=2",
  "/?",
  "/A/%7e%7E",
  "/a?b=http://c.test/../d",
  "/100%",
  "/%zz",
  "/a|b?c={d}&e[]=^",
  "/a/../b",
  "/./a",
  "/..",
  "/caf\xc3\xa9",
];

/** Registers each URI to an app that answers with it, then checks which route takes each `host/target`. */
async function assertMatches(t, stage, uris, expected) {
  const real = (text) => text.replace("@", stage.host);
  for (const uri of uris) await stage.app({ uri: real(uri), name: uri });
  for (const [url, outcome] of Object.entries(expected)) {
    const slash = url.indexOf("/");
    const { status, body } = await stage.fetch({ host: real(url.slice(0, slash)), target: url.slice(slash) });
    t.equal(status === 200 ? body : status, outcome, url);
  }
}

const everyDownstream = {
  ...casesFrom("the backend gets the target as it was sent:", UNCHANGED_TARGETS, async (t, stage, target) => {
    t.equal((await stage.begin({ target })).received.target, target);
  }),

  async "a target that begins with two slashes names no host"(t, stage) {
    await stage.app({ name: "own" });
    await stage.app({ uri: `other.${stage.host}`, name: "other" });
    t.equal((await stage.fetch({ target: `//other.${stage.host}/` })).body, "own");
  },

  async "a host matches in any case, with a port or a final dot, and reaches the backend as it was sent"(t, stage) {
    const app = await stage.app();
    const hosts = [`${stage.host.toUpperCase()}.:8080`, `${stage.host}.`, `${stage.host}:80`, `${stage.host}:`];
    for (const host of hosts) t.equal((await stage.fetch({ host })).status, 200, host);
    t.same(
      app.requests.map(({ headers }) => headers.host),
      hosts,
    );
  },

  ...casesFrom(
    "a loopback host is routed like any other:",
    ["127.0.0.1", "localhost", "[::1]"],
    async (t, stage, uri) => {
      t.equal((await stage.fetch({ host: uri })).status, 404);
      await stage.app({ uri });
      t.equal((await stage.fetch({ host: `${uri}:8080` })).status, 200);
      await stage.daemon.removeRoute(uri);
    },
  ),

  "the longest prefix of whole segments wins": (t, stage) =>
    assertMatches(t, stage, ["@", "@/v1", "@/v1/deep/er", "@/Mixed/", "@/a%2Fb"], {
      "@/": "@",
      "@/v1": "@/v1",
      "@/v1/": "@/v1",
      "@/v1/x": "@/v1",
      "@/V1/X": "@/v1",
      "@/v1?x=/deep/er": "@/v1",
      "@/?/v1": "@",
      "@/v1x": "@",
      "@/v": "@",
      "@/x/v1": "@",
      "@/v1/deep": "@/v1",
      "@/v1/deep/er/still": "@/v1/deep/er",
      "@/v1%2Fx": "@",
      "@/mixed": "@/Mixed/",
      "@/a%2fb/c": "@/a%2Fb",
      "@/a/b": "@",
    }),

  "a host with only path routes has nothing at its root": (t, stage) =>
    assertMatches(t, stage, ["@/api"], { "@/api/x": "@/api", "@/": 404, "@/apis": 404 }),

  "wildcards are tried nearest first, and only when the exact host yields nothing": (t, stage) =>
    assertMatches(t, stage, ["*.@", "*.y.@", "*.y.@/api", "exact.y.@", "partial.y.@/own", "*.z.@/api"], {
      "a.@/": "*.@",
      "a.b.c.@/": "*.@",
      "@/": 404,
      "x@/": 404,
      "y.@/": "*.@",
      "a.y.@/": "*.y.@",
      "a.b.y.@/": "*.y.@",
      "a.y.@/api/x": "*.y.@/api",
      "exact.y.@/api": "exact.y.@",
      "partial.y.@/own": "partial.y.@/own",
      "partial.y.@/else": "*.y.@",
      "a.z.@/else": "*.@",
    }),

  "dot segments that would change the route get 400": (t, stage) =>
    assertMatches(t, stage, ["@", "@/public", "@/admin"], {
      "@/public/../admin": 400,
      "@/public/%2e%2e/admin": 400,
      "@/public/%2E./admin": 400,
      "@/public/.%2e/admin/x": 400,
      "@/public/a/../../admin": 400,
      "@/public/..": 400,
      "@/public/..?x": 400,
      "@/./admin": 400,
      "@/%2e/admin": 400,
      "@/../admin": 400,
      "@/x/../admin": 400,
      "@/public/..%2fadmin": 400,
      "@/public/..\\admin": 400,
      "@/public/a/../b": "@/public",
      "@/public/./b": "@/public",
      "@/public/../public/b": "@/public",
      "@/public/..a/.../.b": "@/public",
      "@/public?next=/../admin": "@/public",
    }),

  "dot segments cannot climb out of a host's only route": (t, stage) =>
    assertMatches(t, stage, ["@/public"], { "@/public/../secret": 400, "@/public/a/..": "@/public" }),

  "escapes of unreserved characters are decoded to match, once": (t, stage) =>
    assertMatches(t, stage, ["@", "@/~ann", "@/%62%2D1", "@/a/b"], {
      "@/%7Eann/notes": "@/~ann",
      "@/%7e%41n%6e?%": "@/~ann",
      "@/b-1": "@/%62%2D1",
      "@/b%2d%31/x": "@/%62%2D1",
      "@/%257Eann": "@",
      "@/%%37Eann": "@",
      "@/a%2Fb": "@",
      "@/%7Eann/%2e%2e/x": 400,
      "@/x/../%7Eann": 400,
    }),

  "a host named like a JavaScript property is only a name": (t, stage) =>
    assertMatches(t, stage, ["@/a"], { "__proto__/": 404, "constructor/": 404, "@/__proto__": 404 }),

  async "a shorter prefix takes over when a route goes"(t, stage) {
    await assertMatches(t, stage, ["@", "@/api"], { "@/api": "@/api" });
    await stage.daemon.removeRoute(`${stage.host}/api`);
    t.equal((await stage.fetch({ target: "/api" })).body, "@");
  },

  async "a backend may have an IPv6 address"(t, stage) {
    const app = await startApp(t, { host: "::1" }).catch((error) => void t.pass("IPv6", { skip: error.message }));
    if (!app) return;
    await stage.route(app);
    t.equal((await stage.fetch()).body, "app");
  },

  async "a backend may have a name"(t, stage) {
    const app = await startApp(t);
    await stage.route({ host: "localhost", port: app.port });
    t.equal((await stage.fetch()).body, "app");
    t.equal(app.requests[0].headers.host, stage.host);
  },
};

const ABSOLUTE_TARGETS = {
  "http://@/p?q=1": ["/p?q=1", "@"],
  "HTTPS://@:8443/p": ["/p", "@:8443"],
  "http://@": ["/", "@"],
  "http://@?q=1": ["/?q=1", "@"],
  "http://@//a": ["//a", "@"],
};

const http1 = {
  ...casesFrom("an absolute target outranks Host:", Object.keys(ABSOLUTE_TARGETS), async (t, stage, url) => {
    const [target, host] = ABSOLUTE_TARGETS[url];
    const head = formatHead(`GET ${url.replace("@", stage.host)} HTTP/1.1`, { Host: "other.test" });
    const { received } = await stage.beginRaw(head);
    t.same([received.target, received.fields.get("host")], [target, host.replace("@", stage.host)]);
  }),

  async "HTTP/1.0 may name its host in the target alone"(t, stage) {
    const { received } = await stage.beginRaw(`GET http://${stage.host}/p HTTP/1.0\r\n\r\n`);
    t.same([received.line, received.fields.get("host")], ["GET /p HTTP/1.1", stage.host]);
  },

  async "OPTIONS * goes to the host's root"(t, stage) {
    t.equal((await stage.beginRaw(stage.head("OPTIONS * HTTP/1.1"))).received.line, "OPTIONS * HTTP/1.1");
  },
};

runCases(t, { downstreams: PROTOCOL_DOWNSTREAMS, everyDownstream, http1 });
