/**
 * The upper bounds of the histograms in `/metrics`, in milliseconds. With `+Inf` there are 16, which fits `BOUND_BITS`.
 */
export const BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000];
const BOUND_BITS = 4;

export const enum Span {
  Request,
  Backend,
  Router,
}

/** Where each of a request's three durations falls among the bounds, as one number. */
export function packBounds(requestMs: number, backendMs: number, routerMs: number): number {
  return boundIndex(requestMs) | (boundIndex(backendMs) << BOUND_BITS) | (boundIndex(routerMs) << (2 * BOUND_BITS));
}

export function unpackBound(packed: number, span: Span): number {
  return (packed >> (span * BOUND_BITS)) & ((1 << BOUND_BITS) - 1);
}

function boundIndex(ms: number): number {
  let index = 0;
  while (index < BOUNDS_MS.length && ms > BOUNDS_MS[index]) index++;
  return index;
}
