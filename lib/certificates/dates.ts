import type { LoadedCertificate } from "./certificate.js";
import { DAY } from "../config/tls-kinds.js";

const NOTICE = 14 * DAY;

/** When a certificate in use is good, in milliseconds since 1970. */
export interface Validity {
  file: string;
  from: number;
  to: number;
}

export function validityOf({ file, notBefore, notAfter }: LoadedCertificate): Validity {
  return { file, from: notBefore, to: notAfter };
}

/** Names those that peers refuse for their dates, or soon will. That is no reason not to start. */
export function dateWarnings(validities: Validity[], now = Date.now()): string[] {
  const moment = (time: number): string => new Date(time).toISOString().replace(".000Z", "Z");
  return validities.flatMap(({ file, from, to }) => {
    const subject = `the certificate in ${file}`;
    if (now > to) return `${subject} expired on ${moment(to)}; renew it and reload`;
    if (now < from) return `${subject} is not valid until ${moment(from)}; check the clock`;
    if (to - now > NOTICE) return [];
    const days = Math.ceil((to - now) / DAY);
    return `${subject} expires within ${days === 1 ? "a day" : `${days} days`}, on ${moment(to)}; renew it and reload`;
  });
}
