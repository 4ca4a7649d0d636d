export const TICK_MS = 100;

const actions: (() => void)[] = [];

/** All of a process's regular work shares one timer, so that an idle one wakes as seldom as it can. */
export function onEveryTick(action: () => void): void {
  if (actions.push(action) === 1) setInterval(tick, TICK_MS).unref();
}

export function tick(): void {
  for (const action of actions) action();
}

/** Returns a function that takes back every action that is added from now on. */
export function forgetTicksLater(): () => void {
  const count = actions.length;
  return () => void actions.splice(count);
}
