/**
 * The options that Node is given in each worker. Little outlives a request, so a young generation that is small, and
 * collected by one thread, gives the shortest pauses. Each thread that compiles keeps 2 MB of the allocator's for good,
 * and the other cores have workers of their own. With that one thread, V8's usual queue would overflow in the warm-up.
 */
export const WORKER_NODE_FLAGS = [
  "--max-semi-space-size=4",
  "--no-parallel-scavenge",
  "--v8-pool-size=1",
  "--concurrent-recompilation-queue-length=64",
];

/**
 * Each message to or from a worker holds memory outside the heap until the young generation is collected. At V8's own
 * size for that, a rush of WebSockets leaves the master some 50 MB larger.
 */
export const MASTER_NODE_FLAGS = ["--max-semi-space-size=4", "--v8-pool-size=1"];
