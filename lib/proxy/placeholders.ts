/** Replaces each `{{name}}` that `valueOf` knows. What it puts in is not read again. */
export function fillIn(template: string, valueOf: (name: string) => string | undefined): string {
  return template.replace(/\{\{\s*(\w+)\s*\}\}/g, (whole, name: string) => valueOf(name) ?? whole);
}
