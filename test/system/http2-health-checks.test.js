import t from "tap";
import { register, startHttp2App } from "../../testkit/http2-backends.js";
import { makeCertificate, startDaemon } from "../../testkit/index.js";

t.test("a health check that gets 421 from a name that no URL can hold is only a failed check", async (t) => {
  const serverName = "app.0";
  const { cert, key, caFile } = makeCertificate({ names: [serverName] });
  const checks = { interval: "100ms", path: "/", failures: 1 };
  const daemon = await startDaemon(t, { settings: { health_checks: checks, backend_tls: { ca: caFile } } });
  const misdirected = (_request, response) => response.writeHead(421).end();
  const app = await startHttp2App(t, misdirected, { identity: { cert, key, serverName } });
  await register(daemon, "app.test", app, { protocol: "http2" });
  t.has(await daemon.waitForLog(({ level, cause }) => level >= 50 || cause?.startsWith("status")), {
    cause: "status 421",
  });
});
