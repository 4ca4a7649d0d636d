// The pieces that several sections are made of.
/** @import { Child } from "./dom.js" */
import { urlOf, viewIn } from "./address.js";
import { h } from "./dom.js";
import { moment } from "./format.js";

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/**
 * @param {Tone} tone
 * @param {string} text
 */
export const badge = (tone, text) => h(`span.badge.${tone}`, {}, text);

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

/** @param {string} text */
export const code = (text) => h("code", {}, text);

/** @param {number} at */
export const time = (at) => h("time", { datetime: new Date(at).toISOString() }, moment(at));

/** @param {string} name */
export const routeLink = (name) => h("a", { href: urlOf({ ...viewIn(), route: name }) }, name);

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const items = pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", {}, items);
}

/**
 * @param {HTMLElement[]} headings
 * @param {HTMLElement[]} rows
 */
export const table = (headings, rows) => h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));

/**
 * @param {string} label
 * @param {HTMLElement} content
 */
export const scroller = (label, content) =>
  h("div.scroller", { tabindex: "0", role: "group", "aria-label": label }, content);
