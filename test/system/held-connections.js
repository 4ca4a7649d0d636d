import { eventually, startDaemon } from "../../testkit/index.js";

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const timeouts = { request_head: "5m" };

/** Opens connections, a hundred at a time, and holds them until the test ends. */
export async function hold(t, daemon, count, text = "") {
  const wires = [];
  const open = async () => {
    const wire = await daemon.connect();
    if (text) wire.write(text);
    return wire;
  };
  t.teardown(() => wires.forEach((wire) => wire.close()));
  while (wires.length < count) {
    const wave = Array.from({ length: Math.min(100, count - wires.length) }, open);
    wires.push(...(await Promise.all(wave)));
  }
  return wires;
}

export async function untilHeld(daemon, total) {
  let counts;
  const probe = async () => sum((counts = (await daemon.status()).workers.map((one) => one.connections))) === total;
  await eventually(probe, () => `${total} connections; the workers hold ${counts}`);
  return counts;
}

export async function assertSpread(t, workers, total) {
  const daemon = await startDaemon(t, { transport: "native", settings: { workers, timeouts } });
  await hold(t, daemon, total);
  const counts = await untilHeld(daemon, total);
  t.ok(
    counts.every((count) => Math.abs((count * workers) / total - 1) <= 0.2),
    `each is within 20% of the mean: ${counts}`,
  );
}
