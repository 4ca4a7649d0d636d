// Keys such as `limits.client_rate`, in nested sections. Nothing is changed in place.
type Section = Record<string, unknown>;

export function isSection(value: unknown): value is Section {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function valueAt(section: Section, key: string): unknown {
  const step = (at: unknown, name: string): unknown =>
    isSection(at) && Object.hasOwn(at, name) ? at[name] : undefined;
  return key.split(".").reduce(step, section);
}

export function withKey(section: Section, key: string, value: unknown): Section {
  const [name, ...rest] = key.split(".");
  const inner = valueAt(section, name);
  return {
    ...section,
    [name]: rest.length === 0 ? value : withKey(isSection(inner) ? inner : {}, rest.join("."), value),
  };
}

/** A section goes with its last key, since an empty one can mean something: `access: {}` lifts a protection. */
export function withoutKey(section: Section, key: string): Section {
  if (valueAt(section, key) === undefined) return section;
  const [name, ...rest] = key.split(".");
  const inner = rest.length === 0 ? {} : withoutKey(section[name] as Section, rest.join("."));
  if (Object.keys(inner).length > 0) return { ...section, [name]: inner };
  return Object.fromEntries(Object.entries(section).filter(([other]) => other !== name));
}
