import type { Msg, NatsConnection, NatsError } from "nats";

const FIRST_PAUSE_MS = 500;
/** The server logs each refusal. */
const LONGEST_PAUSE_MS = 30_000;

export interface Subscriber {
  /** It must not throw: that would end the client's reading. */
  onMessage(message: Msg): void;
  onDenied?(refusal: NatsError): void;
  /** Only after a denial. */
  onGranted?(): void;
}

/**
 * Subscribes for as long as the connection lasts. The client drops a subscription that the server denies, and the
 * server says nothing when the subject is granted later, so it is asked again.
 * With a callback the client queues nothing, and keeps the order between subjects.
 */
export function keepSubscribed(connection: NatsConnection, subject: string, subscriber: Subscriber): void {
  let refusals = 0;

  function callback(refusal: NatsError | null, message: Msg): void {
    if (!refusal) return subscriber.onMessage(message);
    if (refusals === 0) subscriber.onDenied?.(refusal);
    setTimeout(() => void askAgain(), Math.min(FIRST_PAUSE_MS * 2 ** refusals++, LONGEST_PAUSE_MS)).unref();
  }

  async function askAgain(): Promise<void> {
    if (connection.isClosed()) return;
    const subscription = connection.subscribe(subject, { callback });
    // A refusal comes before the answer to this.
    await connection.flush();
    if (subscription.isClosed()) return;
    refusals = 0;
    subscriber.onGranted?.();
  }

  connection.subscribe(subject, { callback });
}
