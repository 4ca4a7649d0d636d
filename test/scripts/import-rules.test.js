import { join } from "node:path";
import { Linter } from "eslint";
import t from "tap";
import { parser } from "typescript-eslint";
import { rules } from "../../scripts/import-rules.js";
import { ROOT } from "../../scripts/project.js";

const config = {
  files: ["**/*.ts"],
  languageOptions: { parser },
  plugins: { imports: { rules } },
  rules: { "imports/point-down": "error", "imports/no-circle": "error" },
};
const broken = (file, text) =>
  new Linter({ cwd: ROOT }).verify(text, config, join(ROOT, file)).map(({ ruleId }) => ruleId);

t.test("an import that points up or closes a circle is refused, even of a type", async (t) => {
  t.same(broken("lib/base/new.ts", 'import type { Route } from "../routing/route.js";'), ["imports/point-down"]);
  t.same(broken("lib/proxy/filter.ts", 'import type { Exchange } from "./exchange.js";'), ["imports/no-circle"]);
  t.same(broken("lib/filters/new.ts", 'import type { Filter } from "../proxy/filter.js";'), []);
});
