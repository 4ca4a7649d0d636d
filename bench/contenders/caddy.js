import { join } from "node:path";
import { fromCondaForge, run } from "../harness/tools.js";
import { writeConfiguration } from "./template.js";

/** @returns {Promise<string>} */
async function program() {
  return process.env.BENCH_CADDY ?? join(await fromCondaForge("caddy"), "bin/caddy");
}

/** @type {import("./index.js").Contender} */
export const caddy = {
  name: "Caddy",
  jit: false,
  // In every row, it would take the default run past five minutes.
  guest: true,

  async install() {
    const { stdout } = await run(await program(), ["version"]);
    return `Caddy ${/[\d.]+/.exec(stdout)?.[0]}`;
  },

  async start(site) {
    const command = [await program(), "run", "--config", writeConfiguration("Caddyfile", site)];
    // Caddy keeps state in the user's home unless these say otherwise.
    const server = site.launch(command, { GOMAXPROCS: "1", XDG_DATA_HOME: site.folder, XDG_CONFIG_HOME: site.folder });
    await server.untilListening(site.port);
    await server.untilListening(site.tlsPort);
    return server;
  },
};
