// Answers with how long it took to listen, in milliseconds from the start of its process.
import { createServer } from "node:http";

let startMs = 0;
createServer((_request, response) => response.end(`${process.pid} ${startMs}`)).listen(
  Number(process.env.PORT),
  "127.0.0.1",
  () => (startMs = performance.now()),
);
