/**
 * The options that Node is given in each worker. Little outlives a request, so a young generation that is small, and
 * collected by one thread, gives the shortest pauses.
 */
export const WORKER_NODE_FLAGS = ["--max-semi-space-size=4", "--no-parallel-scavenge"];

/**
 * Each message to or from a worker holds memory outside the heap until the young generation is collected. At V8's own
 * size for that, a rush of WebSockets leaves the master some 50 MB larger.
 */
export const MASTER_NODE_FLAGS = ["--max-semi-space-size=4"];
