// Chooses and allocates the memory for a publisher's snapshots, or for a follower's private copy of the tensors.
import { FarbufError, getOrAdd, hasCode, type GpuModule, type Region, type ServiceContext } from '../../core/index.js';
import { HostDeltas, type Deltas } from './deltas.js';
import { GpuDeltas } from './gpu-deltas.js';
import type { Described } from './tensors.js';

export interface MemoryOptions {
  /** Where to keep farbuf's copy of the tensors: `host` or a GPU. Defaults to their own memory, if there is room. */
  memory?: string;
}

function mainMemoryOf(tensors: readonly Described[]): string {
  const sizes = new Map([['host', 0]]);
  for (const { view } of tensors) sizes.set(view.memory, (sizes.get(view.memory) ?? 0) + view.size);
  return [...sizes].reduce((a, b) => (b[1] > a[1] ? b : a))[0];
}

export class SnapshotMemory {
  private readonly kernels = new Map<string, Promise<GpuModule | undefined>>();

  constructor(private readonly ctx: ServiceContext) {}

  /** Allocates `count` snapshots. Also returns the `Deltas` implementation, host or GPU, that suits their memory. */
  async allocate(
    size: number,
    count: number,
    tensors: readonly Described[],
    { memory }: MemoryOptions,
  ): Promise<{ regions: Region[]; deltas: Deltas }> {
    const { node, log } = this.ctx;
    const wanted = memory ?? mainMemoryOf(tensors);
    const kernels = this.ctx.state.memory(wanted).cpu ? undefined : await this.kernelsFor(wanted);
    if (!kernels && memory !== undefined && memory !== 'host')
      throw new FarbufError('INVALID', `deltas cannot be made in ${memory} memory`, {
        fix: 'Use "host", or a CUDA GPU',
      });

    const regions: Region[] = [];
    try {
      while (regions.length < count) regions.push(await node.alloc(size, { memory: kernels ? wanted : 'host' }));
      return { regions, deltas: kernels ? new GpuDeltas(node, node.gpu(wanted), kernels) : new HostDeltas(node) };
    } catch (error) {
      await Promise.all(regions.map((region) => region.free()));
      if (!kernels || memory !== undefined || !hasCode(error, 'OUT_OF_MEMORY')) throw error;
      log.warn(`${wanted} has no room for copies of the tensors, so they cross PCIe whole to copies in host memory`);
      return this.allocate(size, count, tensors, { memory: 'host' });
    }
  }

  private async kernelsFor(memory: string): Promise<GpuModule | undefined> {
    const load = async () => this.ctx.node.gpu(memory).loadDeltaKernels();
    return getOrAdd(this.kernels, memory, load).catch((error) => {
      this.kernels.delete(memory);
      if (hasCode(error, 'NOT_FOUND')) return undefined; // this kind of memory has no GPU driver
      throw error;
    });
  }
}
