import t from "tap";
import { DEFAULT_SETTINGS } from "#lib/config/router-settings";
import { FormerMaster } from "#lib/processes/master/upgrade/former-master";
import { encodePeerMessage } from "#lib/processes/master/upgrade/peer-messages";
import { readAnnouncement } from "#lib/registry/announcement";
import { Table } from "#lib/registry/table";
import { temporaryDirectory } from "../../../testkit/files.js";
import { recordingLog } from "./recording-log.js";

const NEXT_MASTER = 1;

function makeFormer() {
  const events = [];
  const broadcast = ({ type }) => type === "table" && events.push("relayed");
  const keeper = { masterState: { settings: DEFAULT_SETTINGS }, send() {} };
  const workers = { serving: [], reportListeners: [], broadcast };
  return { events, former: new FormerMaster(keeper, workers, () => events.push("left")) };
}

t.test("a former master leaves its table once, before it relays the next master's changes", async (t) => {
  const { former, events } = makeFormer();
  const changes = encodePeerMessage("table", { after: process.pid, changes: [] });
  former.onPeerMessage(NEXT_MASTER, encodePeerMessage("order", { type: "spare" }));
  t.strictSame(events, []);
  former.onPeerMessage(NEXT_MASTER, changes);
  former.onPeerMessage(NEXT_MASTER, changes);
  former.onSuperseded();
  t.strictSame(events, ["left", "relayed", "relayed"]);
});

t.test("if that master dies first, it leaves the table when another is ready", async (t) => {
  const { former, events } = makeFormer();
  former.onSuperseded();
  t.strictSame(events, ["left"]);
});

t.test("a table that has been left tells the workers nothing, and holds nothing", async (t) => {
  const changes = [];
  const settings = { ...DEFAULT_SETTINGS, stateDir: temporaryDirectory() };
  const table = new Table(settings, recordingLog(), (batch) => changes.push(...batch));
  const register = (uri) =>
    table.registry.register("bus", readAnnouncement({ host: "::1", port: 1, uris: [uri] }, 1), 0);
  await table.load(false);
  await table.release();
  register("released.test");
  table.flush();
  table.mute();
  register("muted.test");
  table.clear();
  table.flush();
  t.strictSame(
    changes.flatMap(({ routes }) => routes),
    ["released.test"],
  );
  t.strictSame([[...table.snapshot()], table.registry.routes.size, table.registry.routes.addresses], [[], 0, 0]);
});
