// The process of the app behind the deploy scenarios.
import { createServer } from "node:http";
import { CheckingApp, NO_TIMEOUTS } from "../../testkit/load/app.js";
import { addOne } from "../../testkit/load/outcomes.js";
import { serveCommands } from "../harness/commands.js";

const faults = {};
const app = new CheckingApp(process.env.PORT, (_id, problem) => addOne(faults, problem));
const server = app.serve(createServer(NO_TIMEOUTS));
const report = () => ({ ...app.counts, closes: app.closes, faults });

process.on("SIGTERM", () => {
  console.log(JSON.stringify({ answer: report() }));
  process.exit(0);
});

server.listen({ host: "127.0.0.1", port: Number(process.env.PORT), backlog: 4096 });
await serveCommands({
  report,
  hurry: () => (app.readsSlowly = false),
  closeIdle: () => server.closeIdleConnections(),
});
