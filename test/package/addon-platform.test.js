import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { probeAddon } from "#lib/transport/addon";
import { thisPlatform } from "#lib/transport/addon-platform";
import { ROOT, temporaryDirectory } from "../../testkit/index.js";
import { FOREIGN, LIBRARIES } from "./libraries.js";
import { NEEDS_ADDON } from "./support.js";

const HERE = thisPlatform();
const realAddon = () => readFileSync(join(ROOT, "native/router2g.node"));

/** Looks for an addon in a folder that holds `files`. */
function probe(files) {
  const folder = temporaryDirectory();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return probeAddon(folder);
}

t.test("an addon for another processor, C library or system is named, and so is this machine", async (t) => {
  const others = Object.keys(LIBRARIES).filter((platform) => platform !== HERE);
  const refusal = (platforms) => ({ ok: false, reason: `the addon is for ${platforms}, and this machine is ${HERE}` });
  for (const platform of others) t.same(probe({ "router2g.node": LIBRARIES[platform] }), refusal(platform));
  const all = Object.fromEntries(others.map((platform) => [`prebuilt/${platform}.node`, LIBRARIES[platform]]));
  t.same(probe(all), refusal(others.join(", ")));
  t.match(probe({}), { ok: false, reason: "has not been built" });
});

t.test("a damaged addon is refused in one line, and crashes nothing", NEEDS_ADDON, async (t) => {
  const whole = realAddon();
  const cuts = [0, 3, 64, 4096, whole.length >> 1, whole.length - 1].map((length) => whole.subarray(0, length));
  for (const content of [...cuts, Buffer.alloc(9000, "text"), LIBRARIES[HERE]]) {
    const reason = new RegExp(`^.*(?:is damaged|does not load).* ${HERE}.*$`);
    t.match(probe({ "router2g.node": content }), { ok: false, reason }, `${content.length} bytes`);
  }
});

t.test("of several addons, the one that loads here is taken", NEEDS_ADDON, async (t) => {
  const carried = { [`prebuilt/${FOREIGN.platform}.node`]: FOREIGN.library, [`prebuilt/${HERE}.node`]: realAddon() };
  t.same(probe(carried), { ok: true });
  t.same(probe({ ...carried, "router2g.node": LIBRARIES[HERE] }), { ok: true });
});
