import { UsageError } from "../../../base/errors.js";
import * as kinds from "../../../config/kinds.js";
import { readValue } from "../../../config/layers.js";
import { readRoute } from "../../../registry/announcement.js";
import { addressOf } from "../../../registry/declared-route.js";
import { isUnixSocket } from "../../../routing/changes.js";
import type { RollbackRequest } from "../../ipc/deploy-messages.js";
import type { CommandEntries } from "./command.js";

export const DEPLOY_COMMANDS: CommandEntries = {
  deploy(request, { deploys, caller, table }) {
    if (!Array.isArray(request.targets) || request.targets.length === 0) {
      throw new UsageError("targets: there is none\nGive one HOST:PORT or more.");
    }
    const targets = [...new Map(request.targets.map((target) => [addressOf(target), target])).values()];
    if ((caller.isRemote || table.declared.distribute) && targets.some(({ host }) => isUnixSocket(host))) {
      throw new UsageError("targets: a socket cannot be deployed over the API, or to a cluster\nGive a HOST:PORT.");
    }
    const weight = readValue(kinds.integer(1, 100), String(request.weight ?? 100), "weight");
    const { healthPath: path } = request;
    const healthPath = path === undefined ? undefined : readValue(kinds.requestPath, path, "health_path");
    return deploys.deploy(checked(request), { targets, healthPath }, weight, caller);
  },
  rollback: (request, { deploys, caller }) => deploys.rollback(checked(request), caller),
};

function checked({ uri, timeout, id, isResumed }: RollbackRequest): RollbackRequest {
  if (timeout !== undefined && !(timeout >= 1)) throw new UsageError("timeout: it must be 1 ms or more");
  return { uri: readRoute(uri, true), timeout, id, isResumed };
}
