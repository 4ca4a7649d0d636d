/** The options that Node is given in each worker. */
export const WORKER_NODE_FLAGS = ["--max-semi-space-size=4"];
