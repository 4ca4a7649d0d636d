import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import t from "tap";
import { LegacyRunner } from "#lib/cluster/legacy";
import { legacyPorts } from "#lib/cluster/legacy-ports";
import { portProbe } from "#lib/cluster/probe";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import {
  closedPort,
  eventually,
  isAlive,
  listen,
  makeCertificate,
  DEFAULT_TIMEOUT,
  startRawBackend,
  temporaryDirectory,
} from "../../testkit/index.js";

const directory = temporaryDirectory();
const logFile = join(directory, "legacy.log");
const run = (start, { timeout = DEFAULT_TIMEOUT, signal, log = logFile } = {}) =>
  new LegacyRunner({ start }, timeout, log).run("start", signal);
const lastPid = () => Number(/(\d+)\n$/.exec(readFileSync(logFile, "utf8"))?.[1]);

t.test("a command is done when it exits, whatever it leaves running", async (t) => {
  await run("sleep 60 & echo $!");
  t.ok(isAlive(lastPid()));
  process.kill(lastPid());
  await t.resolves(run("echo lost", { log: join(directory, "absent/log") }), "and needs no log");
});

t.test("a failure names the log, and holds none of the command's output", async (t) => {
  const { message } = await run("echo one; echo hunter2 >&2; exit 3").catch((error) => error);
  t.equal(message, `--legacy-start exited with status 3 (see ${logFile} on that node)`);
  t.match(readFileSync(logFile, "utf8"), /one\nhunter2\n$/);
  await t.rejects(run("kill -9 $$"), { message: "--legacy-start was killed by SIGKILL" });
});

t.test("a command that hangs is ended with its children", async (t) => {
  await t.rejects(run("sleep 60", { timeout: 20 }), /did not return within 20ms/);
  writeFileSync(logFile, "");
  const stop = new AbortController();
  const hanging = run("sleep 60 & echo $!; wait", { signal: stop.signal });
  const child = await eventually(lastPid, "the child");
  stop.abort();
  await t.rejects(hanging, /did not return/);
  await eventually(() => !isAlive(child), "the child's end");
});

t.test("when the legacy router binds comes from its own file", async (t) => {
  const [old, own] = ["gorouter.yml", "own.yml"].map((name) => join(directory, name));
  writeFileSync(old, "port: 80\nstart_response_delay_interval: 20s\nstatus: { port: 8080, routes: { port: 8082 } }");
  writeFileSync(own, "router2g: 1\nwarmup: 1s\nstatus: { port: 9000 }");
  const read = (config, port, delay) => {
    const settings = { ...DEFAULT_SETTINGS, port, status: { ...DEFAULT_SETTINGS.status, port: 9000 } };
    const { status, startDelay } = legacyPorts({ config, warmup: "2s" }, {}, settings, delay);
    return [status.map(({ port }) => port), startDelay];
  };
  t.same(read([old, own], 80), [[8080, 8082], 20_000]);
  t.same(read([old], 8000), [[8080, 8082], 0], "behind nginx its delay does not matter");
  t.same(read([own], 80), [[], 0]);
  t.same(read([own], 80, 5000), [[9000], 5000], "or from --legacy-start-delay");
});

t.test("the probe", async (t) => {
  const probe = (settings) => portProbe({ ...DEFAULT_SETTINGS, bind: "127.0.0.1", ...settings })();
  const saying = async (text) => {
    const backend = await startRawBackend(t);
    const sighting = probe({ port: backend.port });
    (await backend.accept()).socket.end(text);
    return sighting;
  };
  t.strictSame(await saying("HTTP/1.1 404 Not Found\r\n\r\n"), { isListening: true, status: 404, trouble: null });
  t.match(await saying(""), { status: 444, trouble: /closes without an answer/ });
  t.match(await saying("HTTP/1.1 502 Bad Gateway\r\n\r\n"), { isListening: true, trouble: /answers 502/ });
  t.match(await saying("SSH-2.0-OpenSSH\r\n"), { trouble: /does not speak HTTP/ });
  t.match(await probe({ port: closedPort(t).port }), { isListening: false, trouble: /refuses connections/ });

  const { certFile, keyFile } = makeCertificate();
  for (const clientAuth of ["none", "require"]) {
    const options = { cert: readFileSync(certFile), key: readFileSync(keyFile), requestCert: clientAuth === "require" };
    const { port } = await listen(
      t,
      createServer(options, (_request, response) => response.end()),
      {},
    );
    t.equal((await probe({ http: false, tls: { port, clientAuth } })).trouble, null, `TLS, client_auth ${clientAuth}`);
  }
});
