import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import t from "tap";
import { parseStartFlags } from "#lib/cli/parser";
import { usableCores } from "#lib/config/cores";
import { FIELDS, variableName } from "#lib/config/fields";
import { describeSettings, givenSettings, loadSettings } from "#lib/config/load";
import { DEFAULT_SETTINGS, heartbeatInterval } from "#lib/config/router-settings";
import { ROOT } from "../../testkit/files.js";
import { folder, refuses, save } from "./helpers.js";

const load = (flags = {}, env = {}) => loadSettings(flags, env).settings;
const routesOf = (...args) => describeSettings(load(...args)).routes;

save("Gone", "404.html");

/** A value for every setting (but the token, which a user rules out), none of them the default, as `config check` prints it. */
const EVERYTHING = {
  router2g: 1,
  bind: "::1",
  port: 81,
  http: false,
  local_address: "10.0.0.9",
  backlog: 7,
  workers: 999,
  transport: "portable",
  state_dir: "/state",
  control_group: "deploy",
  access_log: "/log/access",
  log: {
    format: "2012",
    fields: ["dial_time"],
    headers: ["X-A", "X-B"],
    redact_query: "hash",
    client_address: false,
    forwarded_for: false,
  },
  pid_file: "/pid",
  log_level: "warn",
  shut_during_warmup: true,
  expired_route_time: "7m",
  evicted_route_time: "8m",
  empty_route_time: "26s",
  zone: "z1",
  prefer_zone: true,
  segments: { mode: "segments", names: ["a", "b"] },
  forbidden_backends: ["10.2.0.0/16"],
  metrics: { max_routes: 29 },
  component: { index: 27, announce: false, varz: "2012", expose_all_apps: true, active_apps_interval: "28s" },
  warmup: "1s",
  route_ttl: "2s",
  drain_wait: "3s",
  drain_timeout: "4m",
  unregister_grace: "never",
  saved_routes_ttl: "35s",
  hung_worker_time: "36s",
  upgrade: { deadline: "37s", move_tls: false },
  pings: { interval: "38s", timeout: "39s" },
  health_checks: { interval: "40s", timeout: "41s", path: "/up", failures: 42, successes: 43 },
  dns_refresh: "5h",
  nats: ["nats://a.test:1", "tls://[::1]"],
  bus: {
    max_message: "6KiB",
    max_names: 8,
    announce_interval: "90ms",
    expire_while_down: true,
    heartbeat: "500ms",
    backend_http2: "tls",
    backend_tls: false,
    user: "bus",
    password: "********",
    token: null,
    credentials: "/creds",
    tls: true,
    ca: "/bus-ca",
    cert: "/bus",
    key: "/bus.key",
  },
  tls: {
    port: 82,
    cert: "/cert",
    key: "/key",
    certificates: [{ cert: "/both", key: "/both" }],
    directory: "/certs",
    min_version: "1.3",
    ciphers: ["TLS_AES_256_GCM_SHA384", "RC4"],
    client_auth: "require",
    client_ca: "/clients",
    client_public_ca: true,
    ticket_rotation: "10s",
    redirect: true,
    redirect_port: 443,
    hsts: "730d",
    hsts_subdomains: true,
    hsts_preload: true,
  },
  backend_tls: { ca: "/apps", public_ca: true, cert: "/own", key: "/own.key" },
  status: {
    bind: "0.0.0.0",
    port: 83,
    http: false,
    health_only: true,
    user: "me",
    password: "********",
    announce_password: true,
    routes_port: 84,
    tls_port: 85,
    tls_cert: "/health",
    tls_key: "/health.key",
  },
  routes: [{ uri: "a.test/x", targets: ["b.test:1", "[::1]:2"] }],
  trusted_proxies: ["10.0.0.0/8", "::1"],
  proxy_protocol: ["10.1.0.0/16"],
  forwarded_client_cert: "sanitize_set",
  forwarded_proto: "https",
  access: { allow: ["10.3.0.0/16"], deny: ["10.3.0.1"], use_forwarded_for: false },
  sticky: { cookies: ["a", "b"], by_address: true, secure: true, negotiate: true },
  tracing: { b3: true, w3c: true, w3c_tenant: "shop", key: "********" },
  route_services: {
    secret: "********",
    previous_secret: "********",
    timeout: "29s",
    recommend_https: true,
    strict: true,
    hairpin: true,
    websockets: false,
    attempts: 30,
    verify: false,
    cert: "/services",
    key: "/services.key",
  },
  keep_headers: ["b3"],
  request_headers: { remove: ["cookie"], set: { "X-Real-IP": "{{client}}" }, add: { "X-Add": "2" } },
  response_headers: { remove: ["server"], set: { "X-Set": ["é", "2"] }, add: { "X-Add": "1" } },
  gzip: { enabled: true, level: 9, min_length: 31, types: ["text/*", "+json"] },
  error_pages: folder,
  probe: { user_agent: "off", hostless: true },
  strip_host_port: true,
  refuse_client_host: true,
  timeout_status: 502,
  http2: false,
  http2_websockets: true,
  spdy: false,
  balancing: "least-connection",
  attempts: 11,
  io_uring: false,
  rest: "12s",
  idle_connections: 0,
  source_addresses: ["10.0.0.2", "fd00::2"],
  slow_start: "44s",
  limits: {
    request_head: 1300,
    request_fields: 14,
    response_head: "15MiB",
    response_fields: 44,
    streams: 23,
    control_frames: 24,
    spdy_connections: 25,
    request_body: "2048MiB",
    endpoint_requests: 32,
    client_connections: 45,
    client_rate: 46,
    client_burst: 47,
    route_connections: 48,
    route_rate: 49,
    route_burst: 50,
  },
  timeouts: {
    request_head: "16s",
    client: "17s",
    half_closed: "18s",
    client_idle: "19s",
    connect: "20s",
    backend_handshake: "33s",
    attempt: "34s",
    attempt_http1: "45s",
    attempt_http2: "off",
    response: "21s",
    backend_idle: "22s",
    next_endpoint: "51s",
  },
};

t.test("with nothing given, the defaults", async (t) => {
  const rest = { workers: usableCores(), stateDir: "/home/me/.local/state/router2g", warmup: 0 };
  t.strictSame(load({}, { HOME: "/home/me" }), { ...DEFAULT_SETTINGS, ...rest });
});

t.test("what is printed reads back the same", async (t) => {
  t.strictSame(describeSettings(load({ config: save(JSON.stringify(EVERYTHING)) })), EVERYTHING);
  t.strictSame(load({ config: save(JSON.stringify(describeSettings(load()))) }), load());
});

t.test("every setting has a variable", async (t) => {
  const valueOf = (key) => key.split(".").reduce((tree, step) => tree[step], EVERYTHING);
  const env = Object.fromEntries(FIELDS.map(({ key }) => [variableName(key), String(valueOf(key) ?? "")]));
  env.ROUTER2G_TLS_CERTIFICATES = "/both";
  env.ROUTER2G_ROUTES = "a.test/x=b.test:1,[::1]:2";
  refuses(t, () => load({}, env), /^ROUTER2G_REQUEST_HEADERS_SET: a variable cannot hold a section/);
  env.ROUTER2G_REQUEST_HEADERS_SET = env.ROUTER2G_REQUEST_HEADERS_ADD = "";
  env.ROUTER2G_RESPONSE_HEADERS_SET = env.ROUTER2G_RESPONSE_HEADERS_ADD = "";
  const sections = ["request_headers", "response_headers"].map((key) => [key, { ...EVERYTHING[key], remove: null }]);
  env.ROUTER2G_CONFIG = save(JSON.stringify(Object.fromEntries(sections)));
  t.strictSame(describeSettings(load({}, env)), EVERYTHING);
});

t.test("the example and the manual have every setting", async (t) => {
  const example = join(ROOT, "config/router2g.example.yml");
  t.strictSame(load({ config: example }), load(), "the example holds the defaults");
  const [exampleText, manual] = [example, join(ROOT, "docs/configuration.md")].map((it) => readFileSync(it, "utf8"));
  t.same(
    FIELDS.map(({ key }) => key).filter((key) => !exampleText.includes(`${key.split(".").at(-1)}:`)),
    [],
  );
  const names = FIELDS.flatMap(({ key, flag }) => (flag ? [key, `--${flag.name}`] : key));
  t.same(
    names.filter((name) => !manual.includes(`\`${name}\``)),
    [],
  );
});

t.test("flags, then variables, then later files, then earlier ones", async (t) => {
  const config = [
    save("port: 1\nworkers: 1\nbacklog: 1\ntimeouts: {connect: 1, client: 1}"),
    save("port: 2\nworkers: 2\nbacklog: 2\ntimeouts: {client: 2, connect: }"),
  ];
  const env = { ROUTER2G_PORT: "3", ROUTER2G_WORKERS: "3", ROUTER2G_BACKLOG: "" };
  const wanted = { port: 5, workers: 3, backlog: 2, proxy: { timeouts: { connect: 1000, client: 2000 } } };
  t.has(load({ config, port: ["4", "5"] }, env), wanted);
  t.equal(load({}, { ROUTER2G_CONFIG: config.join(":") }).port, 2);
  t.equal(load({ config: config[0] }, { ROUTER2G_CONFIG: config[1] }).port, 1);
  t.equal(load().proxy.timeouts.client, 60_000, "the defaults are untouched");
});

t.test("lists are replaced, but routes add up by URI", async (t) => {
  const config = save("nats: [a, b]\nroutes: [a.test=h:1, b.test=h:2]");
  t.same(load({ config, nats: "c:1" }).nats, ["nats://c:1"]);
  t.same(routesOf({ config, route: ["B.test/=h:3", "b.test=h:4", "b.test=H:4"] }), [
    { uri: "a.test", targets: ["h:1"] },
    { uri: "b.test", targets: ["h:3", "h:4"] },
  ]);
});

t.test("routes as people write them", async (t) => {
  t.same(routesOf({ route: ["https://Bücher.test:8080/é/ = http://localhost/", "*.a.test/k=v=[0:0::1]:80"] }), [
    { uri: "xn--bcher-kva.test/%c3%a9", targets: ["localhost:80"] },
    { uri: "*.a.test/k=v", targets: ["[::1]:80"] },
  ]);
  t.same(
    routesOf({}, { ROUTER2G_ROUTE: "a=h:1,h:2, b=h:3 c=h:4" }).map(({ targets }) => targets.length),
    [2, 1, 1],
  );
  t.same(routesOf({ config: save("routes:\n- {uri: a, targets: 'h:1', balancing: least_connection}") }), [
    { uri: "a", targets: ["h:1"], balancing: "least-connection" },
  ]);
});

t.test("each target keeps the manner of its own entry", async (t) => {
  const routes = [
    { uri: "a", targets: ["https://h:1", "https://h:2"], protocol: "http2", server_name: "app.internal" },
    { uri: "a", targets: ["h:3"] },
  ];
  const config = save(JSON.stringify({ routes }));
  t.strictSame(load({ config }).routes[0].targets.slice(1), [
    { host: "h", port: 2, tls: true, protocol: "http2", serverName: "app.internal" },
    { host: "h", port: 3 },
  ]);
  t.strictSame(routesOf({ config }), routes);
  t.same(routesOf({}, { ROUTER2G_ROUTES: "a=HTTPS://h b=https://[::1]:2/" }), [
    { uri: "a", targets: ["https://h:443"] },
    { uri: "b", targets: ["https://[::1]:2"] },
  ]);
  const route = (more) => () => load({ config: save(`routes:\n- uri: a\n  targets: h:1\n  ${more}`) });
  refuses(t, route("server_name: b"), /:4: routes: only a TLS target/);
  refuses(t, route("protocol: spdy"), /:4: routes: "spdy" is not a protocol/);
  refuses(t, route("servername: b"), /Did you mean server_name/);
});

t.test("a --no- flag outranks the file, and leaves it alone when absent", async (t) => {
  const config = save("http2: true\nspdy: false");
  t.has(load(parseStartFlags(["--no-http2", "start", "--config", config], "start")).proxy, {
    http2: false,
    spdy: false,
  });
  t.has(load(parseStartFlags(["start", "--no-spdy"], "start")).proxy, { http2: true, spdy: false });
});

t.test("Kubernetes' variables for a service are ignored, and a misspelt one is not", async (t) => {
  const { settings, warnings } = loadSettings(
    {},
    {
      ROUTER2G_PORT: "tcp://10.0.0.1:80",
      ROUTER2G_STATUS_PORT: "tcp://10.0.0.2:8082",
      ROUTER2G_PORT_80_TCP: "tcp://10.0.0.1:80",
      ROUTER2G_SERVICE_PORT: "80",
      ROUTER2G_WORKER: "2",
    },
  );
  t.has(settings, { port: 8080, status: { port: 8082 } });
  t.same(warnings, ["ROUTER2G_WORKER is not a setting, and is ignored; did you mean ROUTER2G_WORKERS?"]);
});

t.test("a file's paths start from its folder, and a flag's from the current one", async (t) => {
  t.has(load({ config: save("tls: {cert: a.pem}\nstate_dir: ~/state"), "access-log": "log" }), {
    tls: { cert: join(folder, "a.pem"), key: join(folder, "a.pem"), port: 8443 },
    stateDir: join(homedir(), "state"),
    accessLog: { to: "file", file: resolve("log") },
  });
});

t.test("the warm-up is one heartbeat when there is a bus", async (t) => {
  t.same([120_000, 10_000, 900].map(heartbeatInterval), [20_000, 3000, 300]);
  t.equal(load({ nats: "bus", "route-ttl": "9s" }).warmup, 3000);
  t.equal(load({ nats: "bus", warmup: "0" }).warmup, 0);
});

t.test("secrets are kept, and never shown", async (t) => {
  const nats = "nats://me:hunter,2@a:1,nats://hunter2@b:2,c:3";
  const settings = load({ nats, "status-user": "me", "status-password": " hunter2 " });
  t.has(settings, { nats: ["nats://me:hunter,2@a:1", "nats://hunter2@b:2"], status: { password: " hunter2 " } });
  const shown = describeSettings(settings);
  t.same(shown.nats, ["nats://me:********@a:1", "nats://********@b:2", "nats://c:3"]);
  t.notMatch(JSON.stringify(shown), /hunter/);
  t.equal(loadSettings({ config: save(JSON.stringify(shown)) }, {}).warnings.length, 2, "masks read back warn");
  for (const bad of ["http://me:hunter2@a", "nats://me:hunter 2@a", "nats://me:hunter/2@a", "me:hunter%@a"]) {
    t.notMatch(
      refuses(t, () => load({ nats: bad }), /^--nats: the value is not a NATS URL/),
      /hunter/,
    );
  }
});

t.test("a wrong value names where it came from", async (t) => {
  const cases = [
    [{ port: "65536" }, /^--port: "65536" is not a port/],
    [{ port: "" }, /^--port: "" is not a port/],
    [{ port: "\x1b[2J\n1" }, /"\\u001b\[2J\\u000a1"/],
    [{ workers: "0" }, /^--workers: /],
    [{ workers: "1.5" }, /^--workers: /],
    [{ transport: "fast" }, /Give auto, native or portable/],
    [{ bind: "127.0.0.1:80" }, /without a port/],
    [{ "route-ttl": "0" }, /from 100ms to 24d/],
    [{ "drain-timeout": "25d" }, /is not a duration in range/],
    [{ "trusted-proxy": "10.0.0.0/33" }, /is not an address or a range/],
    [{ route: "a.test" }, /URI=TARGET/],
    [{ route: "a.test=" }, /has no target/],
    [{ route: "a b=h:1" }, /is not a route's URI/],
    ...["3000", "h:0", "10.0.0.256:1", "ftp://h:1", "h:1/path", "::1:80"].map((it) => [
      { route: `a=${it}` },
      /is not a target/,
    ]),
    [{ "tls-key": "k" }, /a key but no certificate/],
    [{ "status-user": "me" }, /a user but no password/],
    [{ "status-password": "p" }, /a password but no user/],
    [{ port: "8082" }, /--port \(port\) and --status-port \(status.port\) are both 8082/],
  ];
  for (const [flags, pattern] of cases) refuses(t, () => load(flags), pattern);
  refuses(t, () => load({}, { ROUTER2G_TIMEOUTS_CONNECT: "soon" }), /^ROUTER2G_TIMEOUTS_CONNECT: "soon"/);
  t.equal(load({ port: "8082", bind: "127.0.0.2" }).port, 8082, "one port on two addresses is no clash");
});

t.test("other commands read only the settings that they use", async (t) => {
  const env = { ROUTER2G_WORKERS: "many", ROUTER2G_CONFIG: save("state_dir: /a") };
  t.same(givenSettings({ port: "x" }, env, "stateDir"), { stateDir: "/a" });
  t.equal(givenSettings({}, {}, "stateDir").stateDir, undefined);
});
