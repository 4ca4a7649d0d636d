// Some servers reopen the connection's window only as the app reads. So a stream that is not alone leaves a share of
// it to the others, or one body that lies unread would stop them all.

/** The part of the connection's window that is kept for streams which hold little of it. */
const RESERVE = 1 / 8;
/** A stream may hold this many times what is left above the reserve. Servers reopen the window when half is used. */
const HOLDING_RATIO = 2;
/** The same within the reserve. So low that every stream of a full connection gets some. */
const RESERVE_RATIO = 1 / 16;

/** How much more a stream may take of `room`, if it is to hold at most `ratio` times what it leaves. */
function shareOf(room: number, held: number, ratio: number): number {
  return Math.ceil((ratio * room - held) / (ratio + 1));
}

/** How much of `room` a stream may take, if it holds `held` of a window that was `widest` at most. */
export function windowShare(room: number, held: number, widest: number): number {
  return Math.max(shareOf(room - widest * RESERVE, held, HOLDING_RATIO), shareOf(room, held, RESERVE_RATIO));
}
