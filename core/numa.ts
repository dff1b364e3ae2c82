import { readFileSync } from 'node:fs';
import { FarbufError, orUndefined } from './errors.js';
import { native } from './native/bindings.js';

const NODES = '/sys/devices/system/node';

/** Reads a file in the kernel's list format, such as `0-3,8`. Returns an empty array if the file cannot be read. */
function listed(file: string): number[] {
  const text = orUndefined(() => readFileSync(file, 'utf8')) ?? '';
  return [...text.matchAll(/(\d+)(?:-(\d+))?/g)].flatMap(([, first, last = first]) =>
    Array.from({ length: Number(last) - Number(first) + 1 }, (_, step) => Number(first) + step),
  );
}

/**
 * Binds this process's threads, new host memory and future child processes to a NUMA node. Call it before `open`.
 * `memoryBound` is false if the kernel refuses to bind memory. Pages then come from other NUMA nodes if this one fills.
 */
export function bindToNumaNode(node: number): { memoryBound: boolean } {
  const usable = listed(`${NODES}/has_cpu`);
  if (!usable.includes(node)) {
    throw new FarbufError('CONFIG', `there is no NUMA node ${node} with cores`, {
      fix: usable.length > 0 ? `Choose from ${usable.join(', ')}` : 'This system shows no NUMA nodes',
    });
  }
  return { memoryBound: native().bindToNumaNode(node, Uint32Array.from(listed(`${NODES}/node${node}/cpulist`))) };
}
