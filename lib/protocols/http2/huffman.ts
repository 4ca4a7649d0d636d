/** RFC 7541 Appendix B. The code is canonical, so the length of each byte's code, and last of EOS's, gives all of it. */
const CODE_LENGTHS = [
  13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28, 28, 28, 28, 28, 28,
  28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10,
  13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6,
  5, 6, 6, 6, 5, 7, 7, 6, 6, 6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23,
  22, 23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22, 21, 20, 22, 22,
  23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20, 22, 22, 22, 23, 22, 22, 23, 26, 26,
  20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19, 21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27,
  27, 20, 24, 20, 21, 22, 21, 21, 23, 22, 22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27,
  27, 27, 27, 26, 30,
];
const EOS = 256;
/** No code is shorter than five bits. */
export const MAX_EXPANSION = 8 / 5;

// The decoder takes four bits at a time. A step holds the next inner node of the code's tree, a byte, and these flags.
const enum Step {
  NodeMask = 0xff0,
  HasByte = 1,
  /** The bits since the last byte are valid padding: under eight, and all set. */
  MayEnd = 2,
  HasEos = 4,
  ByteShift = 12,
}

/** For each inner node, its two children: another node, or the complement of a symbol. */
function buildTree(): number[][] {
  const tree: number[][] = [[]];
  const symbols = [...CODE_LENGTHS.keys()].sort((one, other) => CODE_LENGTHS[one] - CODE_LENGTHS[other]);
  let [code, length] = [0, 0];
  for (const symbol of symbols) {
    code <<= CODE_LENGTHS[symbol] - length;
    length = CODE_LENGTHS[symbol];
    let node = 0;
    for (let shift = length - 1; shift > 0; shift--) node = tree[node][(code >> shift) & 1] ??= tree.push([]) - 1;
    tree[node][code++ & 1] = ~symbol;
  }
  return tree;
}

function buildSteps(): Int32Array {
  const tree = buildTree();
  const paddings = [0];
  while (paddings.length < 8) paddings.push(tree[paddings[paddings.length - 1]][1]);
  return Int32Array.from({ length: tree.length * 16 }, (_, index) => {
    let [node, step] = [index >> 4, 0];
    for (let shift = 3; shift >= 0; shift--) {
      node = tree[node][(index >> shift) & 1];
      if (node >= 0) continue;
      step = ~node === EOS ? Step.HasEos : Step.HasByte | (~node << Step.ByteShift);
      node = 0;
    }
    return step | (node << 4) | (paddings.includes(node) ? Step.MayEnd : 0);
  });
}

/** Built on first use, since many routers never see HTTP/2. */
let builtSteps: Int32Array | null = null;

/** `target` must have room for the longest result. Returns how many bytes it wrote, or -1 if the code is not valid. */
export function decodeHuffman(bytes: Buffer, start: number, end: number, target: Buffer): number {
  const steps = (builtSteps ??= buildSteps());
  let step: number = Step.MayEnd;
  let seen = 0;
  let length = 0;
  for (; start < end; start++) {
    const byte = bytes[start];
    const first = steps[(step & Step.NodeMask) | (byte >> 4)];
    step = steps[(first & Step.NodeMask) | (byte & 0xf)];
    // Written in any case, and kept only if it is one: a branch here could not be predicted.
    target[length] = first >> Step.ByteShift;
    length += first & Step.HasByte;
    target[length] = step >> Step.ByteShift;
    length += step & Step.HasByte;
    seen |= first | step;
  }
  return (step & Step.MayEnd) !== 0 && (seen & Step.HasEos) === 0 ? length : -1;
}
