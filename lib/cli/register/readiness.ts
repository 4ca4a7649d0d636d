import { get } from "node:http";
import { connect } from "node:http2";
import type { RegisterMessage } from "../../processes/ipc/control-messages.js";
import { formatAddress } from "../../routing/changes.js";
import { splitKey } from "../../routing/route-key.js";
import { probe } from "./port.js";

const CHECK_MS = 2000;

/** Whether the app listens and, with a path, would pass a router's health check. */
export async function isReady(app: RegisterMessage, path: string | null): Promise<boolean> {
  if ((await probe(app)) !== "open") return false;
  if (path === null) return true;
  const origin = `http://${formatAddress(app.host, app.port)}`;
  const host = splitKey(app.uris[0])[0].replace("*", "health-check");
  const headers = { "user-agent": "router2g-health-check" };
  const signal = AbortSignal.timeout(CHECK_MS);
  const status = await new Promise<number | undefined>((resolve) => {
    const fail = (): void => resolve(undefined);
    if (app.protocol !== "http2") {
      const request = get(origin, { path, headers: { ...headers, host }, signal, agent: false });
      return void request.on("response", (response) => resolve(response.destroy().statusCode)).on("error", fail);
    }
    const session = connect(origin).on("error", fail);
    const stream = session.request({ ...headers, ":authority": host, ":path": path }, { signal }).on("error", fail);
    stream
      .on("response", (head) => [resolve(head[":status"]), stream.close()])
      .on("close", () => [fail(), session.destroy()]);
  });
  return status !== undefined && status >= 200 && status < 400;
}
