import { setUp } from "./steps.js";

setUp();
