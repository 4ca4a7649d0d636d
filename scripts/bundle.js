// Makes one file of each program. Node spends more time and memory on finding and linking hundreds of modules than on
// running them, and what a process loads late from its own bundle is of its own release, whatever is on disk by then.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { BUNDLES } from "#lib/base/bundles";
import { FILTER_NAMES } from "#lib/config/settings/filters";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const PACKAGE_FOLDER = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/;
const BANNER = `"use strict";
const BUNDLE_URL = require("node:url").pathToFileURL(__filename);`;

/** A module that is imported late keeps its names in variables that V8 cannot take for constants. Filters are too hot for that. */
const STATIC_FILTERS = [
  ...FILTER_NAMES.map((name, index) => `import filter${index} from "./${name}.js";`),
  `export const FACTORIES = [${FILTER_NAMES.map((_, index) => `filter${index}`)}];`,
].join("\n");

function sourceOf(path) {
  const name = relative(join(ROOT, "lib"), path);
  if (name === "filters/factories.ts") return STATIC_FILTERS;
  // Each module finds files from the place that it has in `dist/`.
  const url = `new URL(${JSON.stringify(`../${name.replace(/\.ts$/, ".js")}`)}, BUNDLE_URL).href`;
  return readFileSync(path, "utf8")
    .replaceAll('createRequire(import.meta.url)("', 'require("')
    .replaceAll("import.meta.url", url);
}

const ourModules = {
  name: "our modules",
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => ({ contents: sourceOf(path), loader: "ts" }));
    // Few commands use the bus, and its client would be a third of what the others have to read.
    bundler.onResolve({ filter: /^nats(?:\/|$)/ }, () =>
      "commands" in bundler.initialOptions.entryPoints ? { external: true } : null,
    );
  },
};

/** V8 keeps the source, at two bytes a character if even a comment or a regular expression needs that. */
function inAscii(code) {
  return code.replace(/[\u0080-\uffff]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function licenceOf(folder) {
  const read = (name) => readFileSync(join(ROOT, folder, name), "utf8");
  const { name, version, license } = JSON.parse(read("package.json"));
  const files = readdirSync(join(ROOT, folder)).filter((file) => /^(?:licen[cs]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map(read)].join("\n\n");
}

async function bundle([name, entry]) {
  const { metafile, outputFiles } = await build({
    absWorkingDir: ROOT,
    entryPoints: { [name]: `lib/${entry}.ts` },
    outdir: "dist/bundles",
    outExtension: { ".js": ".cjs" },
    bundle: true,
    platform: "node",
    format: "cjs",
    target: "node20",
    // Or else Node's own modules, imported late, would start its loader of ES modules.
    supported: { "dynamic-import": false },
    // A process holds its source for good. Names stay, for stack traces and profiles.
    minifyWhitespace: true,
    lineLimit: 120,
    legalComments: "none",
    banner: { js: BANNER },
    // `ws` looks for these, and does without.
    external: ["bufferutil", "utf-8-validate"],
    plugins: [ourModules],
    preserveSymlinks: true,
    metafile: true,
    write: false,
    logLevel: "warning",
  });
  const folders = Object.keys(metafile.inputs).flatMap((file) => PACKAGE_FOLDER.exec(file) ?? []);
  const contents = [...new Set(folders)].sort().map((folder) => `// ${folder}\n`);
  writeFileSync(outputFiles[0].path, contents.join("") + inAscii(outputFiles[0].text));
  return folders;
}

mkdirSync(join(ROOT, "dist/bundles"), { recursive: true });
const folders = (await Promise.all(Object.entries(BUNDLES).map(bundle))).flat();
writeFileSync(join(ROOT, "dist/bundled-packages.txt"), [...new Set(folders)].sort().map(licenceOf).join("\n\n---\n\n"));
