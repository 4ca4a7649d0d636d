// What Buffer's toString and write call once they have worked out their arguments. Every Node release has both.
interface Buffer {
  latin1Slice(start: number, end: number): string;
  latin1Write(text: string, offset: number, length: number): number;
}
