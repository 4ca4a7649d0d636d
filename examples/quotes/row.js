import { byId } from "../shared/browser/view.js";

const TREND_LENGTH = 60;

/** One symbol's line of the table. */
export class Row {
  node = byId("row").content.firstElementChild.cloneNode(true);
  checkbox = this.node.querySelector("input");
  #first;
  #recent = [];

  constructor(symbol) {
    this.#write("label span", symbol);
  }

  show({ price, note = "" }) {
    if (price === null) return;
    this.#first ??= price;
    this.#recent = [...this.#recent, price].slice(-TREND_LENGTH);
    const change = price - this.#first;
    const percent = Math.abs((100 * change) / this.#first);
    this.node.className = change > 0 ? "up" : change < 0 ? "down" : "";
    this.#write(".price", price.toFixed(2));
    this.#write(".change", Number.isFinite(percent) ? `${change < 0 ? "−" : "+"}${percent.toFixed(2)}%` : "–");
    this.#write("small", note);
    this.#drawTrend();
  }

  #drawTrend() {
    const highest = Math.max(...this.#recent);
    const range = highest - Math.min(...this.#recent);
    const step = 1 / Math.max(this.#recent.length - 1, 1);
    const points = this.#recent.map((price, at) => `${at * step},${range ? (highest - price) / range : 0.5}`);
    this.node.querySelector("polyline").setAttribute("points", points.join(" "));
  }

  #write(selector, text) {
    this.node.querySelector(selector).textContent = text;
  }
}
