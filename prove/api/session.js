// Runs a router and Schemathesis. `check.js` starts it in a network namespace.
import { writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { fileURLToPath } from "node:url";
import { API_TOKEN } from "../../testkit/api.js";
import { startDaemon } from "../../testkit/daemon.js";
import { Program } from "../../testkit/processes.js";
import { Scope } from "../../testkit/scope.js";
import { loggedFaults } from "../logged-faults.js";

const HOOKS = fileURLToPath(new URL("hooks.py", import.meta.url));
const TIMEOUT_MS = 60 * 60 * 1000;

const { program, examples, seed, report, log } = JSON.parse(process.argv[2]);
if (Object.keys(networkInterfaces()).join() !== "lo") throw new Error("there is more than loopback here");

await Scope.use(async (scope) => {
  const settings = { api: { port: 0, token: API_TOKEN }, drain_timeout: "100ms" };
  const router = await startDaemon(scope, { settings });
  const args = [
    ...["run", `http://127.0.0.1:${router.listeners.api.port}/v1/openapi.json`],
    ...["--header", `Authorization: Bearer ${API_TOKEN}`, "--checks", "all", "--no-color"],
    ...["--max-examples", String(examples), "--seed", String(seed)],
  ];
  const env = { SCHEMATHESIS_HOOKS: HOOKS, PYTHONDONTWRITEBYTECODE: "1", COLUMNS: "120", NO_PROXY: "127.0.0.1" };
  const suite = new Program(program, args, { env, cwd: router.directory });
  scope.teardown(() => suite.close());
  const { code, stdout, stderr } = await suite.exited({ timeout: TIMEOUT_MS });
  writeFileSync(log, stdout + stderr);

  const cases = Number(/(\d+) generated/.exec(stdout)?.[1] ?? 0);
  const changes = router.logs.filter(({ msg }) => msg === "made a change for the API").length;
  const errors = loggedFaults("the router", router);
  if (code !== 0) errors.push(`Schemathesis exited with ${code}: see ${log}`);
  else if (cases === 0 || changes === 0) errors.push(`Schemathesis changed no route: see ${log}`);
  writeFileSync(report, JSON.stringify({ errors, cases, changes }));
});
process.exit(0);
