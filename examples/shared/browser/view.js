/* global addEventListener, document */

export const byId = (id) => document.getElementById(id);

/** Whatever others wrote reaches a page through `append` or `textContent`, and so stays text. */
export function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

export function instanceLabel(instance) {
  const label = element("span", "instance", instance);
  label.dataset.instance = instance;
  return label;
}

/** `instance` is null while none serves the page. */
export function showBadge(instance, isCutOff) {
  const badge = byId("badge");
  const text = instance ? `served by ${instance}` : isCutOff ? "cut off, retrying…" : "connecting…";
  // A screen reader would say it again.
  if (badge.textContent !== text) badge.textContent = text;
  badge.dataset.instance = instance ?? "";
  badge.classList.toggle("trouble", isCutOff);
}

/** Keeps what is in a field when its tab loads the page again. */
export function keepValue(input, initial) {
  try {
    input.value = sessionStorage.getItem(input.id) ?? initial;
    addEventListener("pagehide", () => sessionStorage.setItem(input.id, input.value));
  } catch {
    // The browser allows this site no storage.
    input.value = initial;
  }
}
