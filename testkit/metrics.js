/** Prometheus's text as an object, by each sample's name less `router2g_`, and its labels as they were written. */
export function parseMetrics(text) {
  const samples = [...text.matchAll(/^router2g_(.*) (\S+)$/gm)];
  return Object.fromEntries(samples.map(([, series, value]) => [series, Number(value)]));
}
