import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BENCH, fromNpm } from "../harness/tools.js";

/** @type {import("./index.js").Contender} */
export const httpProxy = {
  name: "http-proxy",
  jit: true,

  async install() {
    const manifest = readFileSync(join(await fromNpm(), "http-proxy/package.json"), "utf8");
    return `http-proxy ${JSON.parse(manifest).version}`;
  },

  async start(site) {
    const server = site.launch([
      process.execPath,
      join(BENCH, "contenders/http-proxy-server.js"),
      JSON.stringify(site),
    ]);
    await server.untilLine((line) => line === "ready");
  },
};
