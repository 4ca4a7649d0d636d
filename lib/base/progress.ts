/** How far a step has come. `step` is in plain words, such as "reading the certificates". */
export interface Progress {
  step: string;
  done: number;
  total?: number;
  unit?: string;
  /** A command shows the step from its start, and not only once it has taken long. */
  isShownAtOnce?: true;
}

export const MB = 1024 * 1024;
const REPORT_EVERY_MS = 250;
/** A step that ends sooner is never shown. */
const LONG_STEP_MS = 2000;
const SHOW_EVERY_MS = 1000;

const listeners = new Set<(progress: Progress) => void>();
const reportedAt = new Map<string, number>();

/**
 * Call it for each piece of work that a long step has done. That restarts the timeouts of all who wait for this
 * process, and commands show it. It is cheap, and works inside a loop that never yields. `step` must be a constant.
 */
export function reportProgress(step: string, done: number, total?: number, unit?: string): void {
  const now = performance.now();
  if (now - (reportedAt.get(step) ?? -Infinity) < REPORT_EVERY_MS) return;
  reportedAt.set(step, now);
  for (const listener of listeners) listener({ step, done, total, unit });
}

/** Hears this process's progress, a few times a second for each step. Returns a function that stops that. */
export function onProgress(listener: (progress: Progress) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function describeProgress({ step, done, total, unit }: Progress): string {
  const count = (value: number): string => String(Math.round(value)).replace(/\B(?=(?:\d{3})+$)/g, ",");
  return `${step}: ${count(done)}${total === undefined ? "" : ` of ${count(total)}`}${unit ? ` ${unit}` : ""}`;
}

/** Makes a listener that gives `show` a line about each second for each step that takes long. */
export function showLongSteps(
  show: (line: string) => void,
  now = (): number => performance.now(),
): (progress: Progress) => void {
  const dueAt = new Map<string, number>();
  return (progress) => {
    const due = dueAt.get(progress.step);
    if (due !== undefined && now() < due) return;
    const isShown = due !== undefined || progress.isShownAtOnce;
    dueAt.set(progress.step, now() + (isShown ? SHOW_EVERY_MS : LONG_STEP_MS));
    if (isShown) show(describeProgress(progress));
  };
}
