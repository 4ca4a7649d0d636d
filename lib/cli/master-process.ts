// The keepers of all releases start a master from this path.
import { runBundle } from "../base/bundles.js";

runBundle("master");
