import { appendFileSync, existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { thisPlatform } from "#lib/transport/addon-platform";
import { keepAsPrebuilt } from "../../../scripts/prebuilt.js";
import { FOREIGN } from "../../package/libraries.js";
import { copyBuiltCheckout, mustRun, NEEDS_ADDON, newProject, runIn, withoutCompilers } from "../../package/support.js";

t.setTimeout(600_000);

const env = withoutCompilers();
const changeRust = (checkout) => appendFileSync(join(checkout, "native/src/lib.rs"), "\n");
const tarballsIn = (checkout) => readdirSync(checkout).filter((name) => name.endsWith(".tgz"));

t.test("`npm pack` refuses when the addon is stale and cannot be built", async (t) => {
  const checkout = copyBuiltCheckout();
  changeRust(checkout);
  const result = await runIn(t, checkout, ["npm", "pack"], env);
  t.match(result, { code: 1, stderr: "the tarball would have no addon: Rust is not installed" });
  t.same(tarballsIn(checkout), []);
});

t.test("a tarball carries other machines' addons, if they are of these sources", NEEDS_ADDON, async (t) => {
  const checkout = copyBuiltCheckout();
  const own = join(checkout, "native/router2g.node");
  const carried = [keepAsPrebuilt(thisPlatform(), checkout)];
  writeFileSync(own, FOREIGN.library);
  carried.push(keepAsPrebuilt(FOREIGN.platform, checkout));
  rmSync(own);

  const [{ files }] = JSON.parse((await mustRun(t, checkout, ["npm", "pack", "--json", "--dry-run"], env)).stdout);
  const addons = files.map(({ path }) => path).filter((path) => path.includes(".node"));
  t.same(addons.sort(), carried.sort());

  changeRust(checkout);
  const result = await runIn(t, checkout, ["npm", "pack"], env);
  t.match(result, { code: 1, stderr: /native\/prebuilt\/\S+ was not built from these sources/ });
  t.same(tarballsIn(checkout), []);
});

t.test("installed from source with no Rust, it warns and goes on", async (t) => {
  const checkout = copyBuiltCheckout();
  changeRust(checkout);
  const project = newProject();
  const { stderr } = await mustRun(t, project, ["npm", "install", "--foreground-scripts", checkout], env);
  t.match(stderr, "using the portable transport, since the native one cannot be built: Rust is not installed");
  t.notOk(existsSync(join(checkout, "native/router2g.node")));
});

t.test("`npm pack --ignore-scripts` packs what is there", async (t) => {
  const checkout = copyBuiltCheckout();
  changeRust(checkout);
  await mustRun(t, checkout, ["npm", "pack", "--ignore-scripts", "--dry-run"], env);
  t.equal(existsSync(join(checkout, "native/router2g.node")), !NEEDS_ADDON.skip, "the addon is as it was");
});

t.test("a checkout's own install builds nothing", async (t) => {
  const checkout = copyBuiltCheckout();
  rmSync(join(checkout, "dist"), { recursive: true });
  await mustRun(t, checkout, ["npm", "run", "prepare"], env);
  t.notOk(existsSync(join(checkout, "dist")));
});
