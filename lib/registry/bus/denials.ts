import { Events, type NatsConnection } from "nats";

/** Every reply has a subject of its own, and they are granted together. */
const REPLY_SUBJECT = /^_INBOX\..*/s;

/** Calls `report` once for each subject that the server denies. A publish that is denied throws nothing. */
export async function watchDenials(
  connection: NatsConnection,
  report: (subject: string, operation: string) => void,
): Promise<void> {
  const reported = new Set<string>();
  for await (const { type, permissionContext } of connection.status()) {
    if (type !== Events.Error || !permissionContext) continue;
    const subject = permissionContext.subject.replace(REPLY_SUBJECT, "_INBOX.>");
    if (reported.has(subject)) continue;
    reported.add(subject);
    report(subject, permissionContext.operation);
  }
}

export function describeDenial(subject: string): string {
  return `the bus denies this user ${subject}; grant that subject to it`;
}
