import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { ensureAddon } from "../../scripts/addon.js";
import { ROOT, temporaryDirectory, TRANSPORTS } from "../../testkit/index.js";

/** A project whose cargo is the shell script `build`, or is missing. */
function project(build) {
  const root = temporaryDirectory();
  mkdirSync(join(root, "native"));
  const edit = (text) => writeFileSync(join(root, "native/lib.rs"), text);
  edit("one");
  const script = `#!/bin/sh\n[ "$1" = --version ] && exit\necho >> ${root}/builds\n${build}`;
  if (build) writeFileSync(join(root, "cargo"), script, { mode: 0o755 });
  return {
    edit,
    addon: join(root, "native/router2g.node"),
    builds: () => readFileSync(join(root, "builds")).length,
    ensure: () => ensureAddon({ root, env: { PATH: root, CARGO_HOME: root } }),
  };
}

function yields(content) {
  const library = join(temporaryDirectory(), "librouter2g_native.so");
  writeFileSync(library, content);
  return `echo '${JSON.stringify({ filenames: [library] })}'`;
}

t.test("when it cannot be built, the reason is one line and no stale addon is left", async (t) => {
  const cases = [
    [null, /^Rust is not installed$/],
    ["echo 'error: rustc 1.63.0 is not supported' >&2; exit 101", /^rustc 1.63.0 is not supported; .*$/],
    [yields("not a library"), /^Node cannot load it \(.*\)$/],
  ];
  for (const [build, reason] of cases) {
    const { addon, ensure } = project(build);
    writeFileSync(addon, "stale");
    t.match(ensure(), reason);
    t.notOk(existsSync(addon));
  }
});

t.test("it is built when its sources change, and only then", { skip: TRANSPORTS[0].skip }, async (t) => {
  const { addon, builds, edit, ensure } = project(yields(readFileSync(join(ROOT, "native/router2g.node"))));
  t.same([ensure(), ensure(), builds()], [null, null, 1]);
  const { ino } = statSync(addon);
  edit("two");
  t.same([ensure(), builds()], [null, 2]);
  t.not(statSync(addon).ino, ino, "the file that running workers have mapped is replaced, not written over");
});
