/** The wildcard whose certificate would cover `name`. */
export function wildcardOver(name: string): string {
  return name.replace(/^[^.]+/, "*");
}
