import type { Server } from "node:http";
import type { Server as TlsServer } from "node:https";
import { messageOf } from "../../base/errors.js";
import type { Api, ApiHost } from "./api/server.js";
import type { MasterParts } from "./parts.js";
import { readApiIdentity } from "./settings/status-identity.js";

/** All of the API that a router without `api.port` loads. */
export class ApiPort {
  private api: Api | null = null;

  constructor(private readonly parts: MasterParts & Pick<ApiHost, "ready" | "commands">) {}

  async load(): Promise<void> {
    const { Api } = await import("./api/server.js");
    this.api = new Api({ ...this.parts, token: () => this.parts.settings().api.token });
  }

  createServer(): Server | TlsServer {
    if (!this.api) throw new Error("the keeper has bound api.port, which is not set");
    return this.api.createServer(this.parts.masterState.apiIdentity);
  }

  async yield(): Promise<void> {
    await this.api?.yield();
  }

  /** Reads the API's certificate again, and returns the warnings. */
  renewIdentity(): string[] {
    if (!this.api) return [];
    const { masterState, log } = this.parts;
    let warning = "the API turns TLS on or off at the next upgrade or restart";
    try {
      const identity = readApiIdentity(masterState.settings.api);
      if (!identity === !masterState.apiIdentity) {
        if (identity) this.api.setIdentity((masterState.apiIdentity = identity));
        void this.parts.saveState();
        return [];
      }
    } catch (error) {
      warning = `api.port keeps its old certificate: ${messageOf(error).split("\n")[0]}`;
    }
    log.warn(warning);
    return [warning];
  }
}
