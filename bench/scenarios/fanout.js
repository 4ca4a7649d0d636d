import { CONTENDERS, entrants } from "../contenders/index.js";
import { whole } from "../harness/report.js";
import { Figures } from "../messaging/figures.js";
import { DEFAULT_CONTENDERS, runTrial } from "../messaging/trial.js";

const TRANSPORTS = { websocket: "WebSocket", polling: "long polling" };
const TEXT_LENGTH = 100;

/** Each crowd is a number of rooms, and the numbers of clients that it grows through. */
const SIZES = {
  tiny: { crowds: [[4, [20]]], rate: 400, paced: 0.1, flatOut: 0.1, warmup: 0.02, rounds: 1 },
  quick: { crowds: [[1, [1000]]], rate: 2000, paced: 1, flatOut: 0.5, warmup: 0.4, rounds: 1 },
  full: {
    crowds: [
      [1, [1000]],
      [100, [100, 1000, 10_000]],
    ],
    rate: 2000,
    paced: 0.75,
    flatOut: 0.5,
    warmup: 0.25,
    rounds: 2,
    repeatUpTo: 1000,
  },
};

/** @type {import("./index.js").Scenario} */
export const fanout = {
  summary: "chat rooms, by WebSocket and by long polling: messages delivered a second, and latency",

  async run(options) {
    const { crowds, rate, paced, flatOut, warmup, rounds, repeatUpTo } = SIZES[options.size];
    const contenders = entrants(options, DEFAULT_CONTENDERS);
    const series = crowds.flatMap(([topics, sizes]) =>
      Object.entries(TRANSPORTS).map(([kind, transport]) => ({
        name: `${topics === 1 ? "one room" : `${topics} rooms`}, ${transport}`,
        plan: { kind, topics, length: TEXT_LENGTH },
        sizes,
      })),
    );
    const phases = {
      "flat out": { order: "flatOut", seconds: flatOut },
      paced: { order: "broadcast", seconds: paced, rate },
    };
    const trial = { app: ["chat/server.js"], series, phases, warmup, rounds, repeatUpTo };
    const { results, versions, errors, layout } = await runTrial(contenders, trial);

    const figures = new Figures(results);
    const cases = series.flatMap(({ name, sizes }) => sizes.map((clients) => ({ series: name, clients })));
    const label = ({ series, clients }) => `${whole(clients)} in ${series}`;
    const table = (title, phase) => ({
      title,
      rows: [
        ["Clients", "Contender", "Delivered/s", "p50 ms", "p99 ms", "CPU µs each", "Limit", "Errors"],
        ...cases.flatMap((one) =>
          contenders.map((contender) => [
            label(one),
            CONTENDERS[contender].name,
            ...figures.of({ ...one, contender, phase }).cells(["rate", "p50", "p99", "cost"]),
          ]),
        ),
      ],
    });
    const chart = (name, title, yLabel, phase, measure) => ({
      ...{ name, title, kind: "bars", xLabel: "Clients", yLabel, categories: cases.map(label) },
      series: figures.of({ phase }).series(contenders, cases, measure),
    });
    return {
      tables: [
        table(`Chat, with ${whole(rate)} deliveries a second offered. ${layout}`, "paced"),
        table("Chat, flat out: each room's speaker sends again as soon as it has heard itself.", "flat out"),
      ],
      charts: [
        chart("fanout-rate", "Chat, flat out", "Messages delivered a second", "flat out", "rate"),
        chart("fanout-latency", `Chat, ${whole(rate)} deliveries a second`, "p99 latency, ms", "paced", "p99"),
        chart("fanout-cpu", "Chat, flat out: the proxy's CPU", "µs per delivered message", "flat out", "cost"),
      ].filter((one) => one.series.length > 0),
      ...{ versions, errors, data: { series, phases, results } },
    };
  },
};
