// Builds frames of version 1 of the data protocol, independently of native/link/wire.h.
export const TYPES = {
  Write: 1,
  Read: 2,
  Checksum: 3,
  Map: 4,
  Notify: 5,
  Cancel: 16,
  Done: 17,
  Progress: 18,
  WriteData: 32,
  ReadData: 33,
  Lend: 48,
  Offer: 49,
  Taken: 50,
  Recall: 51,
  Returned: 52,
  WriteCredit: 64,
  ReadCredit: 65,
  Sent: 66,
  Renew: 67,
  Ready: 68,
  // These frame types were added for compression.
  EncodeWrite: 69,
  EncodeRead: 70,
  Encoded: 71,
  EncodedCredit: 72,
  Saved: 73,
};

export const u32 = (...numbers) => Buffer.from(Uint32Array.from(numbers).buffer);
export const u64 = (...numbers) => Buffer.from(BigUint64Array.from(numbers, BigInt).buffer);

export function dataFrame(type, { status = 0, id = 0, subject = 0, length = 0 }, ...parts) {
  const body = Buffer.concat(parts);
  return Buffer.concat([u32(TYPES[type] | (status << 16), body.length), u64(id, subject, length), body]);
}

export function pieceList(...runs) {
  const records = runs.flatMap(({ region = 0, offset = 0, size, stride = 0, indices = [] }) => [
    u64(region, offset, size, stride, indices.length),
    u32(...indices),
  ]);
  return Buffer.concat([u32(runs.length), ...records]);
}
