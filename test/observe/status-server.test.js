import { once } from "node:events";
import { readFileSync } from "node:fs";
import t from "tap";
import { createHealthServer, createStatusServer } from "#lib/observe/status-server";
import { makeCertificate } from "../../testkit/certificates.js";
import { connect, request } from "../../testkit/wire.js";

/** Serves on loopback, while each connection claims to be from `peer`. */
async function serve(t, credentials, peer) {
  const server = createStatusServer({ credentials: () => credentials, health: () => "ok", routes: () => ["{", "}"] });
  server.prependListener("connection", (socket) => Object.defineProperty(socket, "remoteAddress", { value: peer }));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => server.close());
  return async (target, fields) => (await request(server.address().port, { host: "localhost", target, fields })).status;
}

t.test("without credentials, only health is served beyond loopback", async (t) => {
  const expected = { "127.0.0.9": 200, "::1": 200, "::ffff:127.0.0.1": 200, "192.0.2.127": 403, "2001:db8::1": 403 };
  for (const [peer, status] of Object.entries(expected)) {
    const get = await serve(t, { user: null, password: null }, peer);
    t.strictSame([await get("/health"), await get("/routes", { "X-Forwarded-For": "127.0.0.1" })], [200, status], peer);
  }
});

t.test("without credentials, only health is served to a Host that is not loopback's", async (t) => {
  const get = await serve(t, { user: null, password: null }, "127.0.0.1");
  for (const Host of ["LocalHost.:8082", "router.localhost", "127.0.0.2:1", "[::1]:8082", undefined]) {
    t.equal(await get("/routes", { Host }), 200, `Host: ${Host}`);
  }
  for (const Host of ["a.test", "127.0.0.1.a.test", "localhost.a.test", "notlocalhost", "192.0.2.1", "[::2]", ":1"]) {
    t.strictSame([await get("/health", { Host }), await get("/metrics", { Host })], [200, 403], Host);
  }
});

t.test("with credentials, any peer that has them is served", async (t) => {
  const get = await serve(t, { user: "ops", password: "pä:ss" }, "192.0.2.1");
  const basic = (text) => ({ Authorization: `basic ${Buffer.from(text).toString("base64")}` });
  t.equal(await get("/routes", { ...basic("ops:pä:ss"), Host: "router.test" }), 200);
  for (const wrong of ["ops:pä", "ops:pä:ss ", "other:pä:ss", ""]) t.equal(await get("/routes", basic(wrong)), 401);
  for (const target of ["/varz", "/metrics", "/unknown"]) t.equal(await get(target), 401);
});

t.test("liveness needs no password and passes in a drain, and health answers any method", async (t) => {
  const server = createStatusServer({ credentials: () => ({ user: "a", password: "b" }), health: () => "draining" });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.teardown(() => server.close());
  const ask = async (method, target) => (await request(server.address().port, { method, target })).status;
  t.equal(await ask("GET", "/is-process-alive-do-not-use-for-loadbalancing"), 200);
  t.strictSame([await ask("OPTIONS", "/health"), await ask("OPTIONS", "/routes")], [503, 405]);
});

t.test("the TLS port answers health checks and nothing else", async (t) => {
  const { certFile, keyFile, ca } = makeCertificate();
  let health = "ok";
  const server = createHealthServer(
    { health: () => health },
    { cert: readFileSync(certFile), key: readFileSync(keyFile) },
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const wire = await connect({ port: server.address().port, tls: { ca, servername: "localhost" } });
  t.teardown(() => {
    wire.close();
    server.close();
  });
  const get = async (target) => {
    wire.write(`GET ${target} HTTP/1.1\r\n\r\n`);
    return (await wire.readMessage()).status;
  };
  t.strictSame([await get("/health"), await get("/routes"), await get("/varz")], [200, 404, 404]);
  health = "draining";
  t.equal(await get("/healthz"), 503);
});
