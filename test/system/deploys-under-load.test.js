import t from "tap";
import { makeCertificate } from "../../testkit/certificates.js";
import { startDaemon } from "../../testkit/daemon.js";
import { DEPLOY_SETTINGS, DeployRun } from "../../testkit/load/deploys.js";
import { Random } from "../../testkit/random.js";

// `npm run prove -- deploys` takes fifty, of more kinds, on three routers.
const STEPS = ["a broken release", "a canary that is promoted, and rolled back", "an upgrade", "a killed master"];

t.test("deploys fail no request, and close WebSockets only in order", async (t) => {
  const router = await startDaemon(t, { certificate: makeCertificate(), settings: DEPLOY_SETTINGS });
  const run = new DeployRun(t, [router], new Random(1));
  await run.take(STEPS);
  t.same(run.errors, []);
  t.ok(run.outcomes.count("request") > 0 && run.outcomes.messages > 0 && run.drained > 0);
});
