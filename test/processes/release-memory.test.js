import t from "tap";
import { releaseMemory } from "#lib/processes/ipc/release-memory";
import { readAnnouncement } from "#lib/registry/announcement";
import { Registry } from "#lib/registry/registry";

t.test("a cleared registry's memory is freed, though a view of it is still held", async (t) => {
  const registry = new Registry(60_000, { change() {}, record() {}, name() {} });
  const held = () => (releaseMemory(), process.memoryUsage().arrayBuffers);
  const before = held();
  for (let app = 1; app <= 5000; app++) {
    const message = { host: "10.0.0.1", port: app, uris: [`${app}.test`], tags: { note: `${app}`.repeat(200) } };
    registry.register("bus", readAnnouncement(message, 1), 0);
  }
  const view = registry.routes.get("1.test");
  const taken = held() - before;
  registry.clear();
  t.ok(taken > 1_000_000, `it took ${taken} bytes`);
  t.ok(held() - before < taken / 20);
  t.ok(view.empty);
});
