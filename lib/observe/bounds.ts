/** The upper bounds of the histograms in `/metrics`, in milliseconds. With the one above them all they fill `PLACE_BITS`. */
export const BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000];
const PLACE_BITS = 4;

export const enum Span {
  Request,
  Backend,
  Router,
}

/** Where each of a request's three durations falls among the bounds, as one number. */
export function placesOf(requestMs: number, backendMs: number, routerMs: number): number {
  return placeOf(requestMs) | (placeOf(backendMs) << PLACE_BITS) | (placeOf(routerMs) << (2 * PLACE_BITS));
}

export function placeIn(places: number, span: Span): number {
  return (places >> (span * PLACE_BITS)) & ((1 << PLACE_BITS) - 1);
}

function placeOf(ms: number): number {
  let place = 0;
  while (place < BOUNDS_MS.length && ms > BOUNDS_MS[place]) place++;
  return place;
}
