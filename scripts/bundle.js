// Replaces the master's entry with a bundle. Node spends more on finding and reading its hundreds of modules than on
// running them.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const ENTRY = "cli/master-process";
/** What packages in CommonJS expect to find. */
const BANNER = `import { createRequire as requireFrom } from "node:module";
const require = requireFrom(import.meta.url);
const __dirname = ".";`;

/** Each of our modules finds files from the place that it has in `dist/`. */
const keepingUrls = {
  name: "keep import.meta.url",
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      const compiled = relative(dirname(join(ROOT, "lib", ENTRY)), path).replace(/\.ts$/, ".js");
      const url = `new URL(${JSON.stringify(compiled)}, import.meta.url).href`;
      return { contents: readFileSync(path, "utf8").replaceAll("import.meta.url", url), loader: "ts" };
    });
  },
};

function licenceOf(folder) {
  const read = (name) => readFileSync(join(ROOT, folder, name), "utf8");
  const { name, version, license } = JSON.parse(read("package.json"));
  const files = readdirSync(join(ROOT, folder)).filter((file) => /^(?:licen[cs]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map(read)].join("\n\n");
}

const { metafile } = await build({
  absWorkingDir: ROOT,
  entryPoints: [`lib/${ENTRY}.ts`],
  outfile: `dist/${ENTRY}.js`,
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20",
  banner: { js: BANNER },
  // `ws` looks for these, and does without.
  external: ["bufferutil", "utf-8-validate"],
  plugins: [keepingUrls],
  preserveSymlinks: true,
  metafile: true,
  logLevel: "warning",
});
const folders = Object.keys(metafile.inputs).flatMap((file) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(file) ?? []);
writeFileSync(join(ROOT, "dist/bundled-packages.txt"), [...new Set(folders)].sort().map(licenceOf).join("\n\n---\n\n"));
