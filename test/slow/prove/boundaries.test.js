import t from "tap";
import { check } from "../../../prove/boundaries/check.js";
import { Scope } from "../../../testkit/scope.js";
import { temporaryDirectory } from "../../../testkit/files.js";
import { eachTransport } from "../../../testkit/transports.js";

/** Go's take too long to build. */
const BACKENDS = ["node", "nginx", "scripted", "scripted-h2"];

eachTransport(t, async (t, transport) => {
  const options = { seed: 1, size: "tiny", only: [transport, ...BACKENDS], out: temporaryDirectory() };
  const { errors } = await Scope.use((scope) => check.run(options, scope));
  t.same(errors, [], "clients, log and backends agree");
});
