import { readdirSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { extname } from "node:path";
import { messageOf } from "../../base/errors.js";
import type { Log } from "../../base/log.js";
import type { Asset } from "../status-server.js";

const FOLDER = new URL("../../../dashboard/", import.meta.url);
const TYPES: Record<string, string | undefined> = {
  ".html": "text/html; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".svg": "image/svg+xml",
};

/** The page and all that it loads, by path. They are read once, since the disk may hold another release later. */
export function readAssets(log: Log): Map<string, Asset> {
  try {
    return readFiles();
  } catch (error) {
    // Traffic matters more than the page that shows it.
    log.warn({ cause: messageOf(error).split("\n")[0] }, "cannot read the dashboard's files; install router2g again");
    return new Map();
  }
}

function readFiles(): Map<string, Asset> {
  const require = createRequire(import.meta.url);
  const assets = new Map<string, Asset>();
  const add = (name: string, file: string | URL): void => {
    const type = TYPES[extname(name)];
    if (type) assets.set(name === "index.html" ? "/" : `/dashboard/${name}`, { type, body: readFileSync(file) });
  };
  for (const name of readdirSync(FOLDER)) add(name, new URL(name, FOLDER));
  add("uplot.js", require.resolve("uplot/dist/uPlot.iife.min.js"));
  add("uplot.css", require.resolve("uplot/dist/uPlot.min.css"));
  return assets;
}
