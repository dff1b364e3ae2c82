import { totalmem } from 'node:os';
import type { Allocation, Extents, MemoryKind, MemoryProvider } from '../../plugin.js';
import { BAR_WINDOW } from './bar-vram.js';
import type { DmaPlace } from './dma.js';
import { DMA, VRAM, type Egpu } from './egpu.js';
import { socketPath } from './options.js';
import { RESERVED_BYTES, type VramBlock } from './vram.js';

const DLPACK_CPU = 1;
/** A placeholder for the VRAM size until the card has been read. */
const LARGEST_CARD = 2 ** 39;

export interface EgpuAllocation extends Allocation {
  readonly dma?: DmaPlace;
  readonly block?: VramBlock;
}

export class EgpuMemory implements MemoryProvider<EgpuAllocation> {
  readonly name = 'tinygpu';
  readonly #kinds: MemoryKind[];

  constructor(private readonly egpu: Egpu) {
    const { vram } = egpu.options;
    const deviceId = `tinygpu-${socketPath(egpu.options)}`;
    const dlpack = { deviceType: DLPACK_CPU, deviceId: 0 };
    // DMA pages cannot be paged out, so allow at most half of the machine's memory.
    const capacity = Math.floor(totalmem() / 2);
    const dma = { name: DMA, capacity, cpu: true, pcieLegs: 0, deviceId, dlpack, exclusive: true };
    const own = { name: VRAM, capacity: BAR_WINDOW, cpu: false, pcieLegs: 1, bounces: true, exclusive: true };
    if (vram === 'tinygrad') {
      Object.assign(own, { capacity: LARGEST_CARD, deviceId, reaches: DMA });
      egpu.onOpen = ({ vramBytes }) => (own.capacity = Math.max(vramBytes - RESERVED_BYTES, 0) || LARGEST_CARD);
    }
    this.#kinds = vram === 'off' ? [dma] : [dma, own];
  }

  kinds(): readonly MemoryKind[] {
    return this.#kinds;
  }

  async allocate(kind: string, size: number): Promise<EgpuAllocation> {
    if (kind === DMA) {
      const dma = await (await this.egpu.pools()).allocate(size);
      return { address: dma.address, dma, free: () => dma.free() };
    }
    const block = await (await this.egpu.vram()).allocate(size);
    return { block, free: () => block.free() };
  }

  read({ block }: EgpuAllocation, extents: Extents, host: Uint8Array): Promise<void> {
    return block!.read(extents, host);
  }

  write({ block }: EgpuAllocation, extents: Extents, host: Uint8Array): Promise<void> {
    return block!.write(extents, host);
  }

  close(): Promise<void> {
    return this.egpu.close();
  }
}
