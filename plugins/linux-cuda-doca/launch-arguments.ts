import {
  FarbufError,
  type Channel,
  type Dimensions,
  type Launch,
  type MemoryArgument,
  type Scalar,
} from '../../plugin.js';
import type { CudaDevice } from './addon.js';
import { bytesOfChannel } from './channels.js';
import { PINNED_HOST } from './memory.js';
import { surfaceOf } from './surfaces.js';

type Argument = Scalar | MemoryArgument | Channel;

const GRID_LIMITS = [2 ** 31 - 1, 65535, 65535];
const BLOCK_LIMITS = [1024, 1024, 64];
const BLOCK_THREADS = 1024;

function isWhole(value: unknown, lowest: number, highest: number): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= lowest && value <= highest;
}

function axes(name: string, dimensions: Dimensions, limits: number[]): number[] {
  const given: readonly unknown[] = Array.isArray(dimensions) ? dimensions : [dimensions];
  const sizes = [given[0], given[1] ?? 1, given[2] ?? 1];
  if (given.length <= 3 && limits.every((limit, axis) => isWhole(sizes[axis], 1, limit))) return sizes as number[];
  throw new FarbufError('INVALID', `the ${name} must be one to three whole numbers from 1 to ${limits.join(', ')}`);
}

export function packShape({ grid, block, sharedBytes = 0 }: Launch): Uint32Array {
  const threads = axes('block', block, BLOCK_LIMITS);
  if (threads.reduce((product, size) => product * size) > BLOCK_THREADS) {
    throw new FarbufError('INVALID', `a block has at most ${BLOCK_THREADS} threads`);
  }
  if (!isWhole(sharedBytes, 0, 2 ** 31 - 1)) throw new FarbufError('INVALID', 'sharedBytes must be a byte count');
  return Uint32Array.of(...axes('grid', grid, GRID_LIMITS), ...threads, sharedBytes);
}

function encodeScalar(scalar: Scalar): ArrayBufferView | undefined {
  const entries: [string, unknown][] = Object.entries(scalar);
  if (entries.length !== 1) return undefined;
  const [type, value] = entries[0]!;
  if (type === 'u32' && isWhole(value, 0, 2 ** 32 - 1)) return Uint32Array.of(value);
  if (type === 'i32' && isWhole(value, -(2 ** 31), 2 ** 31 - 1)) return Int32Array.of(value);
  if (type === 'u64' && isWhole(value, 0, Number.MAX_SAFE_INTEGER)) return BigUint64Array.of(BigInt(value));
  if (type === 'u64' && typeof value === 'bigint' && value >> 64n === 0n) return BigUint64Array.of(value);
  if (type === 'f32' && typeof value === 'number') return Float32Array.of(value);
  if (type === 'f64' && typeof value === 'number') return Float64Array.of(value);
  return undefined;
}

function encode(device: CudaDevice, argument: Argument, position: number): ArrayBufferView {
  if (typeof argument === 'object' && argument !== null && 'memory' in argument) {
    if (argument.surface) return BigUint64Array.of(surfaceOf(device, argument, position).object);
    const { memory, allocation, offset } = argument;
    const reachable = device.usesHostPointers ? [device.kind, PINNED_HOST] : [device.kind];
    if (reachable.includes(memory.name) && allocation.address !== undefined) {
      return BigUint64Array.of(allocation.address + BigInt(offset));
    }
    throw new FarbufError('INVALID', `argument ${position} is ${memory.name} memory, not ${device.kind}'s own`, {
      fix: `Copy it to ${reachable.join(' or ')} first`,
    });
  }
  if (typeof argument === 'object' && argument !== null && 'channelOf' in argument)
    return bytesOfChannel(device, argument, position);
  const scalar = argument && encodeScalar(argument);
  if (scalar) return scalar;
  throw new FarbufError('INVALID', `argument ${position} is neither memory nor a number that fits its type`, {
    fix: 'Write numbers as { u32 }, { i32 }, { u64 }, { f32 } or { f64 }',
  });
}

function checkSizes(values: readonly ArrayBufferView[], expected: readonly number[]): void {
  if (values.length !== expected.length) {
    throw new FarbufError('INVALID', `the kernel takes ${expected.length} arguments and was given ${values.length}`);
  }
  values.forEach(({ byteLength }, i) => {
    if (byteLength === expected[i]) return;
    throw new FarbufError('INVALID', `argument ${i + 1} has ${byteLength} bytes and the kernel takes ${expected[i]}`);
  });
}

/** Packs the arguments like a C struct. Each is aligned to its own size or to 8 bytes, whichever is smaller. */
export function packArguments(device: CudaDevice, args: readonly Argument[], expected?: readonly number[]): Uint8Array {
  if (!Array.isArray(args)) throw new FarbufError('INVALID', 'args must be an array');
  const values = args.map((argument: Argument, i) => encode(device, argument, i + 1));
  if (expected) checkSizes(values, expected);
  const packed = new Uint8Array(values.reduce((sum, { byteLength }) => sum + Math.max(byteLength, 8), 0));
  let end = 0;
  for (const { buffer, byteOffset, byteLength } of values) {
    const alignment = Math.min(byteLength, 8);
    const offset = Math.ceil(end / alignment) * alignment;
    packed.set(new Uint8Array(buffer, byteOffset, byteLength), offset);
    end = offset + byteLength;
  }
  return packed.subarray(0, end);
}
