// ESLint rules for the imports of `lib/`. Imports of types count like any other.
import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import ts from "typescript";
import { ROOT } from "./project.js";

const LIB = join(ROOT, "lib");

/** The folders of `lib/`, lowest first. A file imports only from its own folder and from those before it. */
const LAYERS = [
  ...["base", "protocols", "routing", "config", "certificates", "transport", "registry", "observe", "proxy", "filters"],
  ...["processes", "ipc", "cluster", "cli"],
];

const layerOf = (file) => LAYERS.indexOf(relative(LIB, file).split(sep)[0]);

/** The sources that a file's text imports, each with where the import stands. */
function importsIn(file, text) {
  return ts
    .preProcessFile(text)
    .importedFiles.filter(({ fileName }) => fileName.startsWith("."))
    .map(({ fileName, pos }) => ({ target: resolve(dirname(file), fileName).replace(/\.js$/, ".ts"), pos }));
}

const targetsByFile = new Map();

function targetsOf(file) {
  if (!targetsByFile.has(file)) {
    const imports = existsSync(file) ? importsIn(file, readFileSync(file, "utf8")) : [];
    targetsByFile.set(
      file,
      imports.map(({ target }) => target),
    );
  }
  return targetsByFile.get(file);
}

/** The files by way of which `from` imports `to`, or null if it does not. */
function pathBetween(from, to, seen = new Set()) {
  if (from === to) return [to];
  if (seen.has(from)) return null;
  seen.add(from);
  for (const next of targetsOf(from)) {
    const rest = pathBetween(next, to, seen);
    if (rest) return [from, ...rest];
  }
  return null;
}

/** `complain` gives the message for an import, or nothing. */
const ruleOf = (complain) => ({
  create: ({ filename, sourceCode, report }) => ({
    Program() {
      for (const { target, pos } of importsIn(filename, sourceCode.text)) {
        const message = complain(filename, target);
        if (message) report({ loc: sourceCode.getLocFromIndex(pos), message });
      }
    },
  }),
});

export const rules = {
  "point-down": ruleOf(
    (file, target) => layerOf(target) > layerOf(file) && `Imports point down: ${LAYERS.join(" < ")}.`,
  ),
  "no-circle": ruleOf((file, target) => {
    const names = pathBetween(target, file)?.map((one) => relative(LIB, one));
    return names && `This import leads back here: ${names.join(" → ")}.`;
  }),
};
