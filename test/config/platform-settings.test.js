import { writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { describeSettings, loadSettings } from "#lib/config/load";
import { planReload } from "#lib/config/reloading";
import { temporaryDirectory } from "../../testkit/files.js";
import { refuses, save } from "./helpers.js";

const open = (text, flags = {}) => loadSettings({ config: save(`router2g: 1\n${text}`), ...flags }, {});
const shown = (...args) => describeSettings(open(...args).settings);

t.test("off and none", async (t) => {
  const text = "limits: {request_body: 0}\ntimeouts: {attempt: OFF}\nsticky: {cookies: off}\nforbidden_backends: none";
  const { forbiddenBackends, proxy } = open(text).settings;
  t.strictSame(
    [proxy.limits.requestBody, proxy.timeouts.attempt, proxy.sticky.cookies, forbiddenBackends],
    [0, 0, [], []],
  );
  t.same(shown("trusted_proxies: ::1", { "trusted-proxy": "none" }).trusted_proxies, []);
  refuses(t, () => open("access: {allow: none}"), /"none" is not an address/);
});

t.test("a route has only the rules that it was given", async (t) => {
  const rules = { strip_prefix: true, host: "b.test:1", timeouts: { attempt: "off" }, request_body: "off" };
  const routes = [
    { uri: "a.test", targets: ["h:1"] },
    { uri: "b.test", targets: ["h:1"], timeouts: { connect: "1s" } },
    { uri: "*", targets: ["unix:/run/a.sock"], ...rules },
  ];
  t.strictSame(shown(`routes: ${JSON.stringify(routes)}`).routes, routes);
});

t.test("a socket and the catch-all come from a flag or a variable too", async (t) => {
  const wanted = [
    { uri: "a.test", targets: ["unix:/run/a.sock"] },
    { uri: "*", targets: ["unix:/run/b.sock", "h:1"] },
    { uri: "*/api", targets: ["h:2"] },
  ];
  const route = ["a.test=unix:/run/a.sock", "*=unix:///run/b.sock,h:1", "*/api=h:2"];
  t.strictSame(shown("", { route }).routes, wanted);
  t.strictSame(describeSettings(loadSettings({}, { ROUTER2G_ROUTES: route.join(" ") }).settings).routes, wanted);
});

t.test("an error names the line and the key", async (t) => {
  const cases = [
    ["response_headers:\n  set:\n    A: b\n    Content-Length: 1", /:5: response_headers.set: "Content-Length" is not/],
    ['response_headers:\n  add:\n    A: "b\\r\\nC: d"', /:4: response_headers.add: the value is not/],
    ["response_headers: {set: [A]}", /:2: response_headers.set: this is not a section/],
    ["routes:\n- uri: a\n  targets: h:1\n  timeouts:\n    respons: 1", /:6: routes: .*\nDid you mean response/],
    ["routes:\n- a=unix:a.sock", /:3: routes: "unix:a.sock" is not a target/],
    ["limits: {request_body: big}", /:2: limits.request_body: "big" is not a size/],
    ["error_pages: absent", /:2: error_pages: "absent" cannot be read/],
    ["bus: {user: a}", /:2: bus.user: there is a user but no password/],
    ["bus: {password: a}", /:2: bus.password: there is a password but no user/],
    ["bus: {user: a, password: b, token: c}", /:2: bus.token: .*both are set/],
    ["bus: {key: a}", /:2: bus.key: there is a key but no certificate/],
    [`bus: {credentials: SU${"A".repeat(56)}}`, /:2: bus.credentials: the value is not a path/],
    ['tls: {cert: a, key: "********"}', /:2: tls.key: .*\n.*what config check prints/],
    ["segments: {mode: segments}", /:2: segments.mode: no segment is named/],
    ["http: off", /:2: http: with neither HTTP nor TLS/],
    ["status: {tls_port: 1}", /:2: status.tls_port: there is no certificate/],
    ["status: {routes_port: 8080}", /\(port\) and status.routes_port are both 8080/],
    ["status: {tls_port: 8082, tls_cert: a}", /\(status.port\) and status.tls_port are both 8082/],
    ["route_services: {previous_secret: a}", /:2: route_services.previous_secret: /],
  ];
  for (const [text, pattern] of cases) refuses(t, () => open(text), pattern);
  t.same(open("http: off\ntls: {cert: a, port: 8080}").warnings, [], "a port that is shut clashes with none");
});

t.test("what is probably not meant gets a warning", async (t) => {
  const cases = [
    ["prefer_zone: on", /:2: prefer_zone: .*until zone is set/],
    ["segments: {names: a}", /:2: segments.names: every segment/],
    ["gzip: {level: 5}", /:2: gzip.level: .*until gzip.enabled/],
    ["status: {tls_cert: a}", /:2: status.tls_cert: .*until status.tls_port/],
    ["bus: {heartbeat: 1m}", /:2: bus.heartbeat: .* every 40s/],
    ["access: {deny: ::1}\ntrusted_proxies: 0.0.0.0/0", /:2: access.deny: every address is a trusted proxy/],
    ["routes: [{uri: a, targets: 'h:1', access: {allow: '::1'}}]\ntrusted_proxies: ::/0", /:2: routes: every address/],
    ['bus: {token: "********"}', /:2: bus.token: \*+ is what config check prints/],
  ];
  for (const [text, pattern] of cases)
    t.match(open(text).warnings.join("\n"), new RegExp(`^[^\n]*${pattern.source}.*$`));
});

t.test("the warm-up follows the heartbeat that is set", async (t) => {
  t.equal(shown("nats: b\nbus: {heartbeat: 30s}").warmup, "30s");
});

t.test("a header that holds a secret is masked", async (t) => {
  const { set } = shown("response_headers: {set: {Authorization: a, X-Api-Key: b, X-Tenant: c}}").response_headers;
  t.strictSame(set, { Authorization: "********", "X-Api-Key": "********", "X-Tenant": "c" });
});

t.test("an unknown placeholder in a header rule is an error that names the known ones", async (t) => {
  const known =
    /"{{client.ip}}" is not a placeholder\nUse {{client}}, {{host}}, {{scheme}}, {{request_id}} or {{brace}}, /;
  for (const text of [
    'request_headers: {set: {X-Real-IP: "hunter2 {{client_ip}}"}}',
    'response_headers: {add: {X-To: ["{{host}}", "{{ client-ip }}"]}}',
    'routes: [{uri: a, targets: "h:1", request_headers: {add: {X-From: "{{client.ip}}"}}}]',
  ]) {
    t.notMatch(
      refuses(t, () => open(text), known),
      /hunter2/,
    );
  }
  const set = { A: "{{client}} {{ host }} {{scheme}} {{request_id}}", Nel: '{"a":{"b":1}}' };
  t.strictSame(shown(`response_headers: ${JSON.stringify({ set })}`).response_headers.set, set);
});

t.test("so is one in an error page, unless the braces may be the page's own", async (t) => {
  const pages = temporaryDirectory();
  const withPage = (html) => {
    writeFileSync(join(pages, "404.html"), html);
    return open(`error_pages: ${pages}`);
  };
  refuses(t, () => withPage("<p>{{status}} {{client_ip}}"), /404.html: "{{client_ip}}" is not .*\nUse {{status}}, /);
  for (const html of [
    "<p>{{status}} {{reason}} {{message}} {{host}} {{request_id}} &#123;{shown}}",
    "<!-- {{old}} --><style>p{{x}}</style><template>{{row}}</template>",
    "<SCRIPT>if (a) {{b}}\nrender('{{name}}')</SCRIPT><p>{{status}}",
  ]) {
    t.strictSame(withPage(html).warnings, [], html);
  }
  const vue = "<p id=app>{{ seconds }}</p><script src=/vue.js></script>";
  t.match(withPage(vue), { warnings: [/404.html: "{{seconds}}" .* left to the page's scripts/] });
});

t.test("an upgrade from a release that always announced the status password stops that", async (t) => {
  const { settings } = open("nats: b\nstatus: {user: ops, password: pw}");
  const inherited = structuredClone(settings);
  delete inherited.status.announcePassword;
  t.has(planReload(inherited, settings, true), { settings: { status: { announcePassword: false } }, needsRestart: [] });
});
