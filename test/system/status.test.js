import t from "tap";
import { connect, eventually, request, startDaemon } from "../../testkit/index.js";
import { health } from "../../testkit/operator.js";

const ROUTE = ["--route", "a.test/api=127.0.0.1:3000"];

t.test("without credentials", async (t) => {
  const daemon = await startDaemon(t, { args: [...ROUTE, "--warmup", "300ms"] });
  const ask = (target, method) => request(daemon.statusPort, { target, method });
  await eventually(async () => (await health(daemon)).status === 200, "the warm-up to end");

  for (const target of ["/health", "/healthz", "/health?from=balancer"]) {
    const { status, body, fields } = await ask(target);
    t.strictSame([status, body], [200, "ok\n"]);
    t.strictSame([fields.get("cache-control"), fields.get("expires")], ["private, max-age=0", "0"]);
  }
  const routes = await ask("/routes");
  t.equal(routes.fields.get("content-type"), "application/json");
  t.match(JSON.parse(routes.body), { "a.test/api": [{ address: "127.0.0.1:3000", ttl: 0, source: "config" }] });
  t.equal((await ask("/health", "HEAD")).status, 200);
  t.equal((await ask("/routes", "DELETE")).status, 405);
  t.equal((await ask("/other")).status, 404);

  const raw = { "GET /health HTTP/1.0\r\n\r\n": 200, "nonsense\r\n\r\n": 400 };
  for (const [text, status] of Object.entries(raw)) {
    const wire = await connect({ port: daemon.statusPort });
    wire.write(text);
    t.equal((await wire.readMessage()).status, status, JSON.stringify(text));
  }

  await t.test("a port that is full says so", async (t) => {
    for (let count = 0; count <= 512; count++) {
      const wire = await connect({ port: daemon.statusPort });
      t.teardown(() => wire.close());
    }
    t.has(await daemon.waitForLog("a status port is full"), { listener: "status", connections: 512 });
  });
});

t.test("with credentials, while warming up", async (t) => {
  const daemon = await startDaemon(t, {
    args: [...ROUTE, "--warmup", "1h", "--status-user", "ops", "--status-password", "s3cret"],
  });
  t.match(await health(daemon), { status: 503, body: "warming up\n" });
  t.equal((await request(daemon.port, { host: "b.test" })).status, 404, "traffic is served meanwhile");

  const refused = await request(daemon.statusPort, { target: "/routes" });
  t.match([refused.status, refused.fields.get("www-authenticate")], [401, /^Basic /]);
  const fields = { Authorization: `Basic ${btoa("ops:s3cret")}` };
  t.match(await request(daemon.statusPort, { target: "/routes", fields }), { status: 200, body: /a\.test\/api/ });
  t.notMatch(daemon.stdout + JSON.stringify(await daemon.status()), /s3cret/);
});
