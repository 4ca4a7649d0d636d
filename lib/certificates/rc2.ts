// RC2 (RFC 2268), which OpenSSL 1 and older Java and Windows use for the certificates of PKCS #12. Node has dropped it.

const PI_TABLE = Buffer.from(
  "d978f9c419ddb5ed28e9fd794aa0d89dc67e37832b76538e624c6488448bfba2" +
    "179a59f587b34f1361456d8d09817d32bd8f40eb86b77b0bf09521225c6b4e82" +
    "54d66593ce60b21c7356c014a78cf1dc1275ca1f3bbee4d1423dd430a33cb626" +
    "6fbf0eda4669075727f21d9bbc944303f811c7f690ef3ee706c3d52fc8661ed7" +
    "08e8eade8052eef784aa72ac354d6a2a961ad2715a1549744b9fd05e0418a4ec" +
    "c2e0416e0f51cbcc2491af50a1f47039997c3a8523b8b47afc02365b25559731" +
    "2d5dfa98e38a92ae05df2910676cbac9d300e6cfe19ea82c6316013f58e289a9" +
    "0d38341bab33ffb0bb480c5fb9b1cd2ec5f3db47e5a59c770aa62068fe7fc1ad",
  "hex",
);
const ROTATIONS = [1, 2, 3, 5];
const BLOCK = 8;

/** In CBC mode, with every bit of the key effective. Throws if the padding is wrong. */
export function decryptRc2(key: Buffer, iv: Buffer, data: Buffer): Buffer {
  const words = expand(key);
  const plain = Buffer.alloc(data.length);
  for (let at = 0; at < data.length; at += BLOCK) {
    const block = Uint16Array.from(ROTATIONS, (_, index) => data.readUInt16LE(at + 2 * index));
    decryptBlock(block, words);
    const previous = at === 0 ? iv : data.subarray(at - BLOCK);
    block.forEach((word, index) => plain.writeUInt16LE(word ^ previous.readUInt16LE(2 * index), at + 2 * index));
  }
  const padding = plain[plain.length - 1];
  if (!(padding >= 1 && padding <= BLOCK)) throw new RangeError("bad padding");
  return plain.subarray(0, -padding);
}

function expand(key: Buffer): Uint16Array {
  const bytes = Buffer.concat([key], 128);
  const { length } = key;
  for (let at = length; at < 128; at++) bytes[at] = PI_TABLE[(bytes[at - 1] + bytes[at - length]) & 0xff];
  bytes[128 - length] = PI_TABLE[bytes[128 - length]];
  for (let at = 127 - length; at >= 0; at--) bytes[at] = PI_TABLE[bytes[at + 1] ^ bytes[at + length]];
  return Uint16Array.from({ length: 64 }, (_, index) => bytes.readUInt16LE(2 * index));
}

function decryptBlock(block: Uint16Array, key: Uint16Array): void {
  for (let round = 15; round >= 0; round--) {
    for (let i = 3; i >= 0; i--) {
      const rotated = (block[i] >>> ROTATIONS[i]) | (block[i] << (16 - ROTATIONS[i]));
      const last = block[(i + 3) % 4];
      block[i] = rotated - key[4 * round + i] - (last & block[(i + 2) % 4]) - (~last & block[(i + 1) % 4]);
    }
    if (round === 11 || round === 5) for (let i = 3; i >= 0; i--) block[i] -= key[block[(i + 3) % 4] & 63];
  }
}
