import {
  appendFileSync,
  copyFileSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import t from "tap";
import { ROOT, temporaryDirectory } from "../../../testkit/index.js";
import { assertRoutes, copySources, install, mustRun, NEEDS_ADDON, runIn } from "../../package/support.js";

t.setTimeout(600_000);

/** Cargo goes by the times of files. It may be at work in `from`, where a file can go at any moment. */
function copyCrates(from, to) {
  mkdirSync(to, { recursive: true });
  for (const name of readdirSync(from).filter((name) => !/router2g|^incremental$|^\.cargo-|\.o$/.test(name))) {
    const [source, copy] = [join(from, name), join(to, name)];
    try {
      const stats = statSync(source);
      if (stats.isDirectory()) copyCrates(source, copy);
      else copyFileSync(source, copy);
      utimesSync(copy, stats.atimeMs / 1000, stats.mtimeMs / 1000);
    } catch (error) {
      if (error.code !== "ENOENT") throw error;
    }
  }
}

/** A target folder with the checkout's compiled dependencies. Its own would be locked, and written to. */
function warmTarget() {
  const target = temporaryDirectory();
  const compiled = join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "native/target"), "release");
  if (existsSync(compiled)) copyCrates(compiled, join(target, "release"));
  return target;
}

function editJson(file, edit) {
  const document = JSON.parse(readFileSync(file, "utf8"));
  edit(document);
  writeFileSync(file, JSON.stringify(document));
}

/** Every step still runs, but without installing linters and test tools, checking types or optimising the addon. */
function dropSlowWork(repository) {
  editJson(join(repository, "package.json"), (manifest) => {
    const compiles = ([name]) => ["typescript", "esbuild"].includes(name) || name.startsWith("@types/");
    manifest.devDependencies = Object.fromEntries(Object.entries(manifest.devDependencies).filter(compiles));
  });
  editJson(join(repository, "tsconfig.json"), ({ compilerOptions }) => (compilerOptions.noCheck = true));
  const unoptimised = "[profile.release.package.router2g-native]\nopt-level = 0\n";
  appendFileSync(join(repository, "native/.cargo/config.toml"), unoptimised);
}

async function commitWorkingTree(t) {
  const repository = copySources();
  dropSlowWork(repository);
  const env = { GIT_CONFIG_GLOBAL: "/dev/null" };
  const git = (...args) => mustRun(t, repository, ["git", "-c", "user.name=test", "-c", "user.email=", ...args], env);
  await git("init");
  await git("add", ".");
  await git("commit", "--message=The working tree");
  return repository;
}

const url = `git+file://${await commitWorkingTree(t)}`;

t.test("installing from a git URL compiles the program and the addon", NEEDS_ADDON, async (t) => {
  const installed = await install(t, [url], { CARGO_TARGET_DIR: warmTarget() });
  await assertRoutes(t, installed, "native");
  t.notOk(existsSync(join(installed.modules, "typescript")), "what built it is not installed");
});

t.test("a global install, which npm would leave broken, is refused with a way round", async (t) => {
  const prefix = temporaryDirectory();
  const result = await runIn(t, prefix, ["npm", "install", "--global", "--prefix", prefix, url]);
  t.match(result, { code: 1, stderr: "Run `npm pack URL`" });
  t.notOk(existsSync(join(prefix, "bin/router2g")));
});
