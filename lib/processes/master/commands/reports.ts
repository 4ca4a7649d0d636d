import { paced } from "../../../base/waiting.js";
import { listRoutes } from "../../../registry/listing.js";
import { explain, troubledEndpoints } from "../diagnosis/explain.js";
import { serveTail } from "../diagnosis/tail.js";
import { type CommandEntries, Streamed } from "./command.js";

/** The commands that change nothing. */
export const REPORT_COMMANDS: CommandEntries = {
  async status(_, context) {
    await context.settle();
    return context.status();
  },
  routes: (_, { table }) => new Streamed(paced(listRoutes(table.registry))),
  async certs(_, context) {
    // A certificate that is listed is also served.
    await context.settle();
    return new Streamed(paced(context.certificates.listing()));
  },
  async explain({ question }, context) {
    const { settings, table, workers, certificates } = context;
    await context.settle();
    return explain(question, table, workers, settings.tls === null ? null : certificates);
  },
  troubled: (_, { table, workers }) => troubledEndpoints(table, workers),
  async failures({ filter }, context) {
    await context.settle();
    return context.workers.requests.failures(filter);
  },
  tail: (request, { workers }) => new Streamed((connection) => serveTail(connection, request, workers)),
};
