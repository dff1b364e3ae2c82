// Writes safetensors files without the product's own code.
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pattern } from './pattern.js';

const BYTES = { U8: 1, BF16: 2, F32: 4, I64: 8 };

/** Joins a length prefix, a header (an object, text or bytes) and data, without checking that they are consistent. */
export function rawFile(header, data = Buffer.alloc(0), length) {
  const json = Buffer.from(header.constructor === Object ? JSON.stringify(header) : header);
  const prefix = Buffer.alloc(8);
  prefix.writeBigUInt64LE(BigInt(length ?? json.length));
  return Buffer.concat([prefix, json, data]);
}

/** Wraps bytes as a file object that `safetensors.readHeader` can read. */
export const fileOf = (bytes, more) => ({
  size: bytes.length,
  read: async (into, position) => void bytes.copy(into, 0, position, position + into.length),
  ...more,
});

/** Builds a file from `{ name: [dtype, shape] }`, without padding. Returns its `bytes` and each tensor's `data`. */
export function tensorFile(specs, seed = 1) {
  const [header, data] = [{ __metadata__: { format: 'pt' } }, {}];
  let end = 0;
  for (const [name, [dtype, shape]] of Object.entries(specs)) {
    const size = shape.reduce((a, b) => a * b, BYTES[dtype]);
    data[name] = pattern(size, seed * 1000 + end);
    header[name] = { dtype, shape, data_offsets: [end, (end += size)] };
  }
  return { bytes: rawFile(header, Buffer.concat(Object.values(data))), data };
}

/** Parses a safetensors file, and returns each tensor's bytes by name. */
export function dataIn(bytes) {
  const start = 8 + Number(bytes.readBigUInt64LE());
  const { __metadata__: _, ...tensors } = JSON.parse(bytes.toString('utf8', 8, start));
  const dataOf = ({ data_offsets: offsets }) => bytes.subarray(start).subarray(...offsets);
  return Object.fromEntries(Object.entries(tensors).map(([name, tensor]) => [name, dataOf(tensor)]));
}

/** A model of two shards, an index and config.json. Returns its `files` and each tensor's `data`, both by name. */
export function shardedModel(seed = 1) {
  const shards = {
    'model-00001-of-00002.safetensors': tensorFile(
      { 'embed.weight': ['BF16', [300, 64]], 'layers.0.weight': ['F32', [16, 8]] },
      seed,
    ),
    'model-00002-of-00002.safetensors': tensorFile(
      { 'layers.1.weight': ['F32', [16, 8]], step: ['I64', []], none: ['U8', [0, 4]] },
      seed + 100,
    ),
  };
  const [files, data, map] = [{ 'config.json': Buffer.from('{}') }, {}, {}];
  for (const [file, shard] of Object.entries(shards)) {
    files[file] = shard.bytes;
    Object.assign(data, shard.data);
    for (const name of Object.keys(shard.data)) map[name] = file;
  }
  files['model.safetensors.index.json'] = Buffer.from(
    JSON.stringify({ metadata: { total_size: 39432 }, weight_map: map }, null, 2),
  );
  return { files, data };
}

export function writeFiles(folder, files) {
  for (const [name, bytes] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), bytes);
  }
  return folder;
}
