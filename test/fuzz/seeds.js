// Well-formed inputs for fuzzer.cc to start from.
import { dataFrame as frame, pieceList, u32, u64 } from '../support/frames.js';

const [STREAM, MAPPING, MESSAGE, PIECES, CODEC] = [0, 1, 2, 3, 4];
const input = (target, ...parts) => Buffer.concat([Buffer.from([target, 0]), ...parts]);

const range = pieceList({ offset: 8, size: 100 });
const pages = pieceList({ offset: 3, size: 20, stride: 25, indices: [3, 0, 2] }, { offset: 200, size: 40 });
const lent = pieceList({ region: 7, offset: 16, size: 100 });
const payload = (type, id) => Buffer.concat([frame(type, { id, length: 100 }), Buffer.alloc(100, 1)]);
const lend = frame('Lend', { subject: 7, length: 8192 });
const done = (id, status = 0) => frame('Done', { id, status });
const credit = Buffer.concat([u64(1, 1, 0), u32(100, 0x10001)]);

// The smallest compressed block for a float type. Two of its values use the escape code, and one of those two is an
// outlier. native/payload/float_format.h explains these terms.
function floats(width, exponentBits) {
  const groupBytes = 4 * (8 * width - exponentBits + 3);
  const groups = Buffer.alloc((2048 / width / 32) * groupBytes);
  u32(3, 3, 3).copy(groups, 32 * (width - 1));
  return [Buffer.from([2, width, exponentBits, 0, 9, 0, 0, 8, 2, 0, 1, 0]), groups, u32(0xf3, 1)];
}

export const SEEDS = [
  ...[floats(2, 8), floats(4, 8), floats(2, 5), floats(1, 5), floats(1, 4)].map((parts) => input(CODEC, ...parts)),
  input(PIECES, pieceList({ size: 1000 }), pages),
  input(PIECES, pieceList({ size: 25, stride: 30, indices: [4, 1, 0, 2] }, { offset: 500, size: 300 }), pages),
  input(PIECES, pages, pieceList({ size: 7, stride: 20, indices: [1, 0, 1] })),
  ...[1, 2].flatMap((subject) => [
    input(STREAM, frame('Write', { id: 1, subject }, pages), payload('WriteData', 1)),
    input(STREAM, frame('Read', { id: 1, subject }, pages), frame('Checksum', { id: 2, subject }, range)),
    input(MAPPING, lend, frame('Write', { id: 1, subject }, pages, lent), frame('Recall', { subject: 7 })),
    input(MESSAGE, frame('Write', { id: 1, subject }, pages, Buffer.from([0]), u32(60, 40)), frame('Sent', { id: 1 })),
    input(MESSAGE, frame('Read', { id: 1, subject }, range), frame('ReadCredit', { id: 1 }, credit)),
  ]),
  Buffer.concat([Buffer.from([STREAM, 132]), frame('Write', { id: 1, subject: 1 }, range), payload('WriteData', 1)]),
  input(STREAM, frame('Read', { id: 1, subject: 3 }, pieceList({ size: 70_000 })), frame('Cancel', { id: 1 })),
  input(STREAM, frame('Notify', { id: 1 }, Buffer.from('\0\0hello')), frame('Progress', {})),
  input(STREAM, payload('ReadData', 2), done(1), done(2), done(3, 1), done(4)),
  input(MAPPING, lend, frame('Offer', { id: 2 }, lent), frame('Offer', { id: 3 }, lent), done(2), done(3)),
  input(
    MAPPING,
    frame('Map', { id: 1, subject: 3 }, range),
    frame('Taken', { id: 1 }),
    frame('Returned', { subject: 3 }),
  ),
  input(MESSAGE, frame('Offer', { id: 2 }, u32(100)), frame('WriteCredit', { id: 1 }, credit), done(1)),
  input(
    MESSAGE,
    frame('Read', { id: 1, subject: 3 }, pieceList({ size: 70_000 })),
    frame('EncodeRead', { id: 1 }, u64(1, 0, 70_000)),
    frame('EncodedCredit', { id: 1 }, u64(1, 1, 1), u32(5000)),
  ),
  input(
    MESSAGE,
    frame('Write', { id: 1, subject: 2 }, range, Buffer.from([0]), u32(100), Buffer.from([1])),
    frame('Encoded', { id: 1, length: 60 }),
    frame('Saved', { id: 1, length: 40 }),
  ),
  input(MESSAGE, frame('Renew', { length: 1 }, Buffer.from([1])), frame('Ready', { length: 1 })),
];
