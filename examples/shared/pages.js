import { readFileSync } from "node:fs";
import { extname } from "node:path";
import { reply } from "./instance.js";

const TYPES = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };
const SHARED = ["style.css", "connection.js", "view.js"].map((name) => `shared/browser/${name}`);

/** Reads an app's page, its `scripts` and what all pages share. Returns a function that answers a path with one. */
export function loadPages(app, scripts) {
  const read = (file) => ({ body: readFileSync(new URL(`../${file}`, import.meta.url)), type: TYPES[extname(file)] });
  const files = new Map([
    ["/", read(`${app}/page.html`)],
    ...scripts.map((name) => [`/${name}`, read(`${app}/${name}`)]),
    ...SHARED.map((file) => [`/${file}`, read(file)]),
  ]);
  return (response, path) => {
    if (!files.has(path)) return reply(response, 404, "text/plain", "Not found\n");
    const { body, type } = files.get(path);
    response.setHeader(
      "Content-Security-Policy",
      "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:",
    );
    reply(response, 200, type, body);
  };
}
