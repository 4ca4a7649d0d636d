const MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

const two = (number: number): string => String(number).padStart(2, "0");

function timeAndZone(time: Date): string {
  const offset = Math.abs(time.getTimezoneOffset());
  const zone = `${time.getTimezoneOffset() > 0 ? "-" : "+"}${two(Math.floor(offset / 60))}${two(offset % 60)}`;
  return `${two(time.getHours())}:${two(time.getMinutes())}:${two(time.getSeconds())} ${zone}`;
}

/** As in `01/Aug/2012:10:00:00 +0000`. */
export function nginxTime(time: Date): string {
  return `${two(time.getDate())}/${MONTHS[time.getMonth()]}/${time.getFullYear()}:${timeAndZone(time)}`;
}

/** As in `2012-08-01 10:00:00 +0000`. */
export function rubyTime(time: Date): string {
  return `${time.getFullYear()}-${two(time.getMonth() + 1)}-${two(time.getDate())} ${timeAndZone(time)}`;
}
