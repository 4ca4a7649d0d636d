/**
 * The options that Node is given in each worker. Little outlives a request, so a young generation that is small, and
 * collected by one thread, gives the shortest pauses.
 */
export const WORKER_NODE_FLAGS = ["--max-semi-space-size=4", "--no-parallel-scavenge"];
