// Verifies a Mach-O file's code signature, which sigtool cannot do. The structures are those of XNU's cs_blobs.h.
import { createHash } from 'node:crypto';

const MACH_O_64 = 0xfeedfacf;
const CPU_ARM64 = 0x0100000c;
const LC_CODE_SIGNATURE = 0x1d;
const SUPER_BLOB = 0xfade0cc0;
const CODE_DIRECTORY = 0xfade0c02;
const SHA_256 = 2;

function signatureRange(file) {
  for (let left = file.readUInt32LE(16), at = 32; left > 0; left--, at += file.readUInt32LE(at + 4)) {
    if (file.readUInt32LE(at) !== LC_CODE_SIGNATURE) continue;
    const start = file.readUInt32LE(at + 8);
    return { start, end: start + file.readUInt32LE(at + 12) };
  }
  return undefined;
}

function codeDirectory(signature) {
  if (signature.readUInt32BE(0) !== SUPER_BLOB) return undefined;
  const blobs = Array.from({ length: signature.readUInt32BE(8) }, (_, index) =>
    signature.subarray(signature.readUInt32BE(16 + 8 * index)),
  );
  return blobs.find((blob) => blob.readUInt32BE(0) === CODE_DIRECTORY && blob[37] === SHA_256);
}

/** Returns undefined for an arm64 Mach-O file whose pages all match its signature, and otherwise what is wrong. */
export function signatureFault(file) {
  if (file.length < 32 || file.readUInt32LE(0) !== MACH_O_64 || file.readUInt32LE(4) !== CPU_ARM64) {
    return 'it is not an arm64 Mach-O file';
  }
  const range = signatureRange(file);
  if (!range) return 'it is not signed';
  if (range.end !== file.length) return 'it does not end with its signature';
  const directory = codeDirectory(file.subarray(range.start));
  if (!directory) return 'its signature has no SHA-256 hashes';

  const [hashesAt, pages, signedBytes] = [16, 28, 32].map((offset) => directory.readUInt32BE(offset));
  const pageSize = 2 ** directory[39];
  if (signedBytes !== range.start || pages !== Math.ceil(signedBytes / pageSize)) {
    return 'its signature covers only a part of it';
  }
  const signed = file.subarray(0, signedBytes);
  for (let page = 0; page < pages; page++) {
    const hash = createHash('sha256').update(signed.subarray(page * pageSize, (page + 1) * pageSize));
    const recorded = directory.subarray(hashesAt + 32 * page, hashesAt + 32 * (page + 1));
    if (!hash.digest().equals(recorded)) return `page ${page} does not match its signature`;
  }
  return undefined;
}
