/** For the request path. V8 takes `[]` for a list of integers, and discards its compiled code at the first other item. */
export function emptyList<T>(): T[] {
  const list: unknown[] = [null];
  list.pop();
  return list as T[];
}
