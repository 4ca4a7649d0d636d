// Runs the test files that its arguments name in one process.
import { pathToFileURL } from "node:url";
import t from "tap";

const loading = Promise.all(process.argv.slice(2).map((file) => import(pathToFileURL(file))));
// Their tests queue behind this one, so that tap does not end before the last file has added its own.
t.test("the files load", () => loading);
