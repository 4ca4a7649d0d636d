import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

/** The folders of `lib/`, from the top. A file runs code only from its own folder and from lower layers. */
const LAYERS = [
  ["cli"],
  ["master", "worker"],
  ["dashboard", "fronts"],
  ["upstreams"],
  ["cluster", "limits"],
  ["keeper", "exchange", "bus", "registry"],
  ["observe", "spdy"],
  ["transport"],
  ["config", "http2", "websocket"],
  ["ipc", "routing", "http1"],
  ["base"],
];

const importsPointDown = LAYERS.flatMap((layer, depth) =>
  layer.map((folder) => {
    const below = LAYERS.slice(depth + 1).flat();
    // Only a path that climbs out of the folder can reach another; the subfolders' names are none of these.
    const others = LAYERS.flat().filter((other) => other !== folder && !below.includes(other));
    const pattern = {
      regex: `^(\\.\\./)+(${others.join("|")})/`,
      allowTypeImports: true,
      message: "Imports point down: see docs/architecture.md.",
    };
    return {
      files: [`lib/${folder}/**/*.ts`],
      rules: { "@typescript-eslint/no-restricted-imports": ["error", { patterns: [pattern] }] },
    };
  }),
);

export default typescript.config(
  { ignores: ["dist/", ".tap/", ".tools/", "**/target/", "**/node_modules/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["dashboard/*.js"], languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  {
    files: ["lib/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      // The parsers compare bytes with named byte values.
      "@typescript-eslint/no-unsafe-enum-comparison": "off",
    },
  },
  importsPointDown,
);
