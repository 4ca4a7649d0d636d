// Turns a trial's results into table cells and charts.
import { CONTENDERS } from "../contenders/index.js";
import { withSpread } from "../harness/report.js";
import { summarise } from "../harness/statistics.js";

/** The results of some rounds. */
export class Figures {
  #results;

  /** @param {import("./trial.js").Result[]} results */
  constructor(results) {
    this.#results = results;
  }

  /**
   * @param {Partial<import("./trial.js").Result>} wanted
   * @returns {Figures}
   */
  of(wanted) {
    const fields = Object.entries(wanted);
    return new Figures(this.#results.filter((result) => fields.every(([name, value]) => result[name] === value)));
  }

  /**
   * @param {keyof import("./trial.js").Sample} name
   * @returns {import("../harness/statistics.js").Summary | undefined} over the rounds that had no error
   */
  summary(name) {
    const sound = this.#results.filter(({ errors }) => Object.keys(errors).length === 0);
    return summarise(sound.map((result) => result[name]).filter(Number.isFinite));
  }

  /**
   * @param {(keyof import("./trial.js").Sample)[]} names
   * @returns {string[]} a cell for each of them, then the limit and the errors
   */
  cells(names) {
    const limits = new Set(this.#results.map(({ limit }) => (limit === "backend" ? "app" : limit)));
    const failed = this.#results.flatMap(({ errors }) => Object.values(errors)).reduce((sum, count) => sum + count, 0);
    return [...names.map((name) => withSpread(this.summary(name))), [...limits].join(", "), String(failed)];
  }

  /**
   * @param {string[]} contenders
   * @param {Partial<import("./trial.js").Result>[]} points
   * @param {keyof import("./trial.js").Sample} name
   * @returns {{name: string, values: (number | null)[], ranges: ([number, number] | null)[]}[]} a chart's series
   */
  series(contenders, points, name) {
    const all = contenders.map((contender) => {
      const summaries = points.map((point) => this.of({ contender, ...point }).summary(name));
      return {
        name: CONTENDERS[contender].name,
        values: summaries.map((summary) => summary?.median ?? null),
        ranges: summaries.map((summary) => (summary ? [summary.min, summary.max] : null)),
      };
    });
    return all.filter(({ values }) => values.some((value) => value !== null));
  }
}
