// Preloaded into the programs that tests start. They live for seconds, and V8 would spend a third of each start on
// optimizing the module loader. With this budget it still optimizes code that is really hot.
require("node:v8").setFlagsFromString("--interrupt-budget=4000000");
