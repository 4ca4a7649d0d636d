// The front page of `router2g demo`, which links the apps by their names under .localhost.
import { readOptions, runInstance, targetOf } from "../shared/instance.js";
import { loadPages } from "../shared/pages.js";
import { Peers } from "../shared/peers.js";

const servePage = loadPages("front", ["page.js"]);

await runInstance(readOptions("front"), {
  peers: new Peers(() => {}),
  onRequest: (request, response) => servePage(response, targetOf(request).path),
  onVisitor: ({ socket }) => socket.close(1008, "the front page takes no WebSocket"),
});
