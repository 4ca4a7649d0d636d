import { CONTENDERS, entrants } from "../contenders/index.js";
import { whole } from "../harness/report.js";
import { Figures } from "../messaging/figures.js";
import { DEFAULT_CONTENDERS, runTrial } from "../messaging/trial.js";

const ORDERS = { broadcast: "broadcast", "request and reply": "request" };
/** With the JSON around it, a quote or a reply is about 1,400 bytes. */
const TEXT_LENGTH = 1290;

const SIZES = {
  tiny: { sizes: [10, 20], symbols: 5, rate: 400, seconds: 0.1, warmup: 0.02, rounds: 1 },
  quick: { sizes: [500, 2000], symbols: 100, rate: 5000, seconds: 0.5, warmup: 0.5, rounds: 1 },
  full: {
    sizes: [1000, 5000, 10_000, 25_000],
    symbols: 100,
    rate: 5000,
    seconds: 1,
    warmup: 0.75,
    rounds: 2,
    repeatUpTo: 5000,
  },
};

/** @type {import("./index.js").Scenario} */
export const pubsub = {
  summary: "live quotes of 1.4 KB, as broadcast and as request and reply: latency against connections",

  async run(options) {
    const { sizes, symbols, rate, seconds, warmup, rounds, repeatUpTo } = SIZES[options.size];
    const contenders = entrants(options, DEFAULT_CONTENDERS);
    const series = [
      { name: `${symbols} symbols`, plan: { kind: "quotes", topics: symbols, length: TEXT_LENGTH }, sizes },
    ];
    const phases = Object.fromEntries(Object.entries(ORDERS).map(([name, order]) => [name, { order, seconds, rate }]));
    const trial = { app: ["quotes/server.js", "--open-feed"], series, phases, warmup, rounds, repeatUpTo };
    const { results, versions, errors, layout } = await runTrial(contenders, trial);

    const figures = new Figures(results);
    const points = sizes.map((clients) => ({ clients }));
    const title = (phase) => `Quotes as ${phase}, ${whole(rate)} deliveries a second`;
    const table = (phase) => ({
      title: `${title(phase)} to all clients together. ${layout}`,
      rows: [
        ["Connections", "Contender", "Delivered/s", "p50 ms", "p99 ms", "CPU µs each", "Memory MB", "Limit", "Errors"],
        ...sizes.flatMap((clients) =>
          contenders.map((contender) => [
            whole(clients),
            CONTENDERS[contender].name,
            ...figures.of({ clients, contender, phase }).cells(["rate", "p50", "p99", "cost", "memory"]),
          ]),
        ),
      ],
    });
    const chart = (name, yLabel, phase, measure) => ({
      ...{ name, title: title(phase), kind: "lines", xLabel: "Connections", yLabel, categories: sizes },
      series: figures.of({ phase }).series(contenders, points, measure),
    });
    return {
      tables: Object.keys(phases).map(table),
      charts: [
        ...Object.entries(ORDERS).map(([phase, order]) => chart(`pubsub-${order}`, "p99 latency, ms", phase, "p99")),
        chart("pubsub-memory", "The proxy's memory, MB", "broadcast", "memory"),
      ].filter((one) => one.series.length > 0),
      ...{ versions, errors, data: { series, phases, results } },
    };
  },
};
