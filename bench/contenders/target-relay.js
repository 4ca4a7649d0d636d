// Gives a scenario's backends the one fixed address that a user's router can be pointed at.
import { connect, createServer } from "node:net";

const { listen, backends } = JSON.parse(process.argv[2]);
const OPTIONS = { noDelay: true, allowHalfOpen: true };
let turn = 0;

const server = createServer(OPTIONS, (router) => {
  const [host, port] = backends[turn++ % backends.length].split(":");
  const backend = connect({ ...OPTIONS, host, port });
  router.on("error", () => backend.destroy()).pipe(backend);
  backend.on("error", () => router.destroy()).pipe(router);
});
server.on("error", (error) => console.error(`${error.message}. Choose another port with --backend.`));
server.listen({ ...listen, backlog: 4096 }, () => console.log("ready"));
