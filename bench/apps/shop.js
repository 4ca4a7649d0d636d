// The app behind slam.
import { createServer } from "node:http";
import { objectionTo, serve } from "./app.js";
import { PAGES } from "./pages.js";

const counts = { pages: 0 };

const server = createServer((request, response) => {
  const objection = objectionTo(request);
  if (objection) return response.writeHead(400, objection).end();
  if (!Object.hasOwn(PAGES, request.url)) return response.writeHead(404).end();
  const body = PAGES[request.url].body();
  counts.pages++;
  response.writeHead(200, { "Content-Type": "text/html; charset=utf-8", "Content-Length": body.length }).end(body);
});

serve(server, counts);
