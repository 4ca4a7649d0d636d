import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";
import { rules as importRules } from "./scripts/import-rules.js";

export default typescript.config(
  { ignores: ["dist/", ".tap/", ".tools/", "**/target/", "**/node_modules/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["dashboard/*.js"], languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
  {
    files: ["lib/**/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    plugins: { imports: { rules: importRules } },
    rules: {
      "imports/point-down": "error",
      "imports/no-circle": "error",
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_" }],
      // The parsers compare bytes with named byte values.
      "@typescript-eslint/no-unsafe-enum-comparison": "off",
    },
  },
);
