import { clock } from "./clock.js";
import { IDLE_PERIOD_MS, untilMultipleOf } from "./repeat.js";

export const TICK_MS = 100;
/** Counts and limits are reported for a while after the last connection has gone. */
const IDLE_TICKS_BEFORE_SLOWING = 10;

const actions: (() => void)[] = [];
let timer: NodeJS.Timeout | undefined;
let isIdle = (): boolean => false;
let idleTicks = 0;
let nextDueAt = Infinity;

export const ticks = {
  /** The next one comes in about a second. */
  areSlow: false,
  /** How late the latest came, in milliseconds. */
  lateness: 0,
};

/** All of a process's regular work shares one timer, so that an idle one wakes as seldom as it can. */
export function onEveryTick(action: () => void): void {
  actions.push(action);
  if (!timer) schedule();
}

export function tick(): void {
  for (const action of actions) action();
}

/** Returns a function that takes back every action that is added from now on. */
export function forgetTicksLater(): () => void {
  const count = actions.length;
  return () => void actions.splice(count);
}

/** Whatever ends that condition must call `resumeTicks`, or its first tick may be a second late. */
export function slowTicksWhile(condition: () => boolean): void {
  isIdle = condition;
}

export function resumeTicks(): void {
  idleTicks = 0;
  if (!ticks.areSlow) return;
  ticks.areSlow = false;
  clock.update();
  clearTimeout(timer);
  schedule();
}

function schedule(): void {
  const wait = ticks.areSlow ? untilMultipleOf(IDLE_PERIOD_MS) : TICK_MS;
  nextDueAt = performance.now() + wait;
  timer = setTimeout(onTimer, wait).unref();
}

function onTimer(): void {
  ticks.lateness = performance.now() - nextDueAt;
  idleTicks = isIdle() ? idleTicks + 1 : 0;
  ticks.areSlow = idleTicks > IDLE_TICKS_BEFORE_SLOWING;
  schedule();
  tick();
}
