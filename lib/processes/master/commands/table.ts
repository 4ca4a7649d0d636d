import { OperatorError } from "../../../base/errors.js";
import type { Log } from "../../../base/log.js";
import type { Settings } from "../../../config/router-settings.js";
import type { Table } from "../../../registry/table.js";
import type { ControlRequest } from "../../ipc/control-messages.js";
import type { ControlAnswer } from "../../ipc/control-server.js";
import type { Workers } from "../workers/workers.js";
import { type Caller, type CommandContext, type CommandEntries, type RouterParts, Streamed } from "./command.js";
import { DRAIN_COMMANDS } from "./drains.js";
import { LEASE_COMMANDS } from "./leases.js";
import { REPORT_COMMANDS } from "./reports.js";
import { ROUTE_OPTION_COMMANDS } from "./route-options.js";
import { ROUTE_COMMANDS } from "./routes.js";
import { SLEEP_COMMANDS } from "./sleep.js";
import { DEPLOY_COMMANDS } from "./deploys.js";

const COMMANDS: CommandEntries = {
  reload: (_, context) => context.reload(),
  ...REPORT_COMMANDS,
  ...ROUTE_COMMANDS,
  ...ROUTE_OPTION_COMMANDS,
  ...LEASE_COMMANDS,
  ...DRAIN_COMMANDS,
  ...DEPLOY_COMMANDS,
  ...SLEEP_COMMANDS,
};

const SILENT_CALLER: Caller = { progress() {}, signal: new AbortController().signal, isRemote: false };

/** Runs the commands that reach the control socket or the API. */
export class Commands {
  constructor(
    private readonly settings: Settings,
    private readonly table: Table,
    private readonly workers: Workers,
    private readonly router: RouterParts,
    private readonly log: Log,
  ) {}

  async answer(request: ControlRequest, caller = SILENT_CALLER): Promise<ControlAnswer> {
    if (!Object.hasOwn(COMMANDS, request.command)) {
      throw new OperatorError("the running router does not know this command\nRestart it on the current release.");
    }
    const run = COMMANDS[request.command] as (request: ControlRequest, context: CommandContext) => unknown;
    const outcome = await run(request, this.contextFor(caller));
    return outcome instanceof Streamed ? outcome.answer : JSON.stringify(outcome);
  }

  contextFor(caller: Caller): CommandContext {
    const { settings, table, workers, log } = this;
    async function settle(): Promise<void> {
      table.flush();
      await workers.sync();
    }
    return { ...this.router, settings, table, workers, log, settle, caller };
  }
}
