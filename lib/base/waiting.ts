/** Waits for `promise`, but no longer than `ms`. False if the time ran out. */
export function within(ms: number, promise: Promise<unknown>): Promise<boolean> {
  let timer: NodeJS.Timeout;
  const overdue = new Promise<boolean>((resolve) => (timer = setTimeout(resolve, ms, false)));
  return Promise.race([promise.then(() => true), overdue]).finally(() => clearTimeout(timer));
}

/** Waits for `promise` for as long as `position` has changed in each `ms`. False if it has stood still. */
export async function unlessStalled(ms: number, promise: Promise<unknown>, position: () => unknown): Promise<boolean> {
  for (let last = position(); !(await within(ms, promise)); last = position()) {
    // If this process was the busy one, the news has not been read yet.
    await new Promise(setImmediate);
    if (position() === last) return false;
  }
  return true;
}

export interface Latch {
  readonly opened: Promise<void>;
  readonly open: () => void;
}

export function latch(): Latch {
  let open = (): void => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

/** Yields to the event loop between pieces. Otherwise a fast reader would block it until the last piece. */
export async function* paced(pieces: Iterable<string>): AsyncGenerator<string> {
  for (const piece of pieces) {
    yield piece;
    await new Promise(setImmediate);
  }
}
