// The two pages that slam asks for. Each comes out the same every time, so that a client can check every byte.
const ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;" };
const GOODS = ["Nuts & bolts", 'Pipe, 3/4"', "Washers <10 mm", "Copper wire", "Hinges", "Wood screws", "Sandpaper"];

/**
 * @param {number} length
 * @returns {{id: number, name: string, cents: number, stock: number}[]}
 */
function catalogue(length) {
  return Array.from({ length }, (_, id) => ({
    id,
    name: `${GOODS[id % GOODS.length]}, lot ${id}`,
    cents: 100 + ((id * 7919) % 9900),
    stock: (id * 31) % 50,
  }));
}

/** @param {string} text */
function escapeHtml(text) {
  return text.replace(/[&<>"]/g, (character) => ESCAPES[character]);
}

/**
 * @param {ReturnType<typeof catalogue>} items
 * @param {number} bytes what the page is padded to
 * @returns {Buffer}
 */
function render(items, bytes) {
  const rows = items
    .toSorted((a, b) => a.cents - b.cents)
    .map(
      ({ id, name, cents, stock }) =>
        `<tr class="${stock > 0 ? "in-stock" : "sold-out"}">` +
        `<td class="name"><a href="/catalogue/items/${id}">${escapeHtml(name)}</a></td>` +
        `<td class="price">${(cents / 100).toFixed(2)}</td><td class="stock">${stock} left</td>` +
        `<td><form method="post" action="/basket/items/${id}"><button>Add to basket</button></form></td></tr>\n`,
    );
  return Buffer.from(`<!doctype html>\n<title>Catalogue</title>\n<table>\n${rows.join("")}</table>\n`.padEnd(bytes));
}

const staticPage = render(catalogue(20), 5400);
const items = catalogue(154);

/** @type {Record<string, {title: string, body: () => Buffer}>} by path */
export const PAGES = {
  "/static": { title: "5.4 KB static page", body: () => staticPage },
  "/app": { title: "40 KB app page", body: () => render(items, 40_000) },
};
