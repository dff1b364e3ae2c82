import { closeSync } from 'node:fs';
import { markAsUntransferable } from 'node:worker_threads';
import type { Settings } from '../config/settings.js';
import { formatSize } from '../config/size.js';
import type { Allocation, ForeignMemory } from '../contracts/memory-provider.js';
import { FD_HANDLE, type Logger } from '../contracts/plugin.js';
import { asFarbufError, FarbufError, messageOf } from '../errors.js';
import { inject, LOGGER, perNode, SETTINGS } from '../injection.js';
import { native, type NativeRegion } from '../native/bindings.js';
import { Engine } from '../native/engine.js';
import { allocationMs, answered, ignore, within } from '../waiting.js';
import type { Block } from './block.js';
import { ActiveUses } from './active-uses.js';
import { Memories, type LocalMemory } from './memories.js';
import { Region } from './region.js';
import { checkCount } from './view.js';

/** Attaches the exporting process's dma-buf to imported device memory. An importer cannot create a dma-buf itself. */
function withDmabuf(allocation: Allocation, given: { fd: number; offset: number }): Allocation {
  const fd = native().duplicate(given.fd);
  const free = allocation.free.bind(allocation);
  return Object.assign(allocation, {
    dmabuf: (offset: number) => ({ fd: native().duplicate(fd), offset: given.offset + offset }),
    free() {
      closeSync(fd);
      return free();
    },
  });
}

type Traits = Pick<Block, 'wrapped'> & Pick<ForeignMemory, 'readOnly' | 'unmappable'>;

/** Allocates and frees this node's regions. */
@perNode()
export class Regions {
  private readonly blocks = new Map<number, Block>();
  private nextScriptAddress = 1n;
  private closed = false;

  constructor(
    @inject(Engine) private readonly engine: Engine,
    @inject(Memories) private readonly memories: Memories,
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {
    engine.onScriptCall = ({ kind, region, extents }, host) => {
      const { memory, allocation } = this.block(region);
      return memory.provider[kind]?.(allocation, extents, host);
    };
  }

  block(id: number): Block {
    const block = this.blocks.get(id);
    if (!block) throw new FarbufError('STALE', 'the region was freed');
    return block;
  }

  owns(block: Block): boolean {
    return this.blocks.get(block.native.id) === block;
  }

  async allocate(size: number, kind = this.settings.memory): Promise<Region> {
    const memory = this.memories.get(kind);
    if (size > memory.kind.capacity) {
      throw new FarbufError(
        'OUT_OF_MEMORY',
        `${formatSize(size)} is more than all ${formatSize(memory.kind.capacity)} of ${memory.kind.name} memory`,
      );
    }
    return this.obtain(memory, size, () => memory.provider.allocate(memory.kind.name, Math.max(size, 1)));
  }

  async adopt(foreign: ForeignMemory, kind = this.settings.memory): Promise<Region> {
    const memory = this.memories.get(kind);
    const { provider } = memory;
    checkCount('size', foreign.size);
    checkCount('offset', foreign.offset ?? 0);
    const adopt = async () => {
      if (!provider.adopt) throw new FarbufError('NO_PATH', `${memory.kind.name} memory cannot be adopted`);
      const allocation = await provider.adopt(memory.kind.name, foreign);
      return foreign.dmabuf ? withDmabuf(allocation, foreign.dmabuf) : allocation;
    };
    return this.obtain(memory, foreign.size, adopt, foreign);
  }

  wrap(array: ArrayBufferView): Region {
    if (!ArrayBuffer.isView(array))
      throw new FarbufError('INVALID', 'wrap() takes a typed array, a Buffer or a DataView');
    const { resizable, growable } = array.buffer as { resizable?: boolean; growable?: boolean };
    if (resizable || growable)
      throw new FarbufError('INVALID', 'a resizable buffer cannot be wrapped, since its memory may go away');
    markAsUntransferable(array.buffer);
    const wrapped = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    const allocation = { address: native().addressOf(wrapped), free() {} };
    return this.register(this.memories.get('host'), allocation, wrapped.length, { wrapped });
  }

  /** Makes a region that owns an allocation from a GPU driver or a storage. */
  take(allocation: Allocation, size: number, kind: string): Promise<Region> {
    return this.obtain(this.memories.get(kind), size, () => allocation);
  }

  /** Makes a region over a peer's memory that the engine has mapped. Freeing the region unmaps the memory. */
  mapped(region: NativeRegion, memory: LocalMemory, size: number, readOnly: boolean): Region {
    const allocation = { address: region.address, free() {} };
    return this.track({ memory, allocation, native: region, size, handles: [], readOnly }, Promise.resolve());
  }

  async close(): Promise<void> {
    this.closed = true;
    const freeing = [...this.blocks.values()].map((block) => block.free());
    for (const result of await Promise.allSettled(freeing)) {
      if (result.status === 'rejected') this.log.warn(`a region was not freed: ${messageOf(result.reason)}`);
    }
  }

  private async obtain(
    memory: LocalMemory,
    size: number,
    get: () => Allocation | Promise<Allocation>,
    traits?: Traits,
  ): Promise<Region> {
    const allocating = (async () => get())();
    let allocation: Allocation | undefined;
    try {
      allocation = await this.fromProvider(memory, size, allocating);
      return this.register(memory, allocation, size, traits);
    } catch (error) {
      if (allocation) await this.fromProvider(memory, size, allocation.free());
      else allocating.then((late) => late.free()).catch(ignore);
      throw asFarbufError(error, 'DEVICE');
    }
  }

  private fromProvider<T>({ kind }: LocalMemory, size: number, call: T | Promise<T>): Promise<T> {
    return answered(this.settings.timeouts.stall + allocationMs(size), call, `the provider of ${kind.name} memory`);
  }

  private register(
    memory: LocalMemory,
    allocation: Allocation,
    size: number,
    { wrapped, readOnly, unmappable }: Traits = {},
  ): Region {
    if (this.closed) throw new FarbufError('CLOSED', 'the node was closed');
    // Memory without addresses gets unique fake ones, so that the engine's overlap check works for it too.
    const address = memory.scripted ? (this.nextScriptAddress += BigInt(size)) - BigInt(size) : allocation.address;
    if (typeof address !== 'bigint')
      throw new FarbufError('DEVICE', `provider "${memory.provider.name}" gave no address`);
    const { arena, keepsFd } = allocation;
    const fd = memory.kind.cpu ? (arena?.fd ?? allocation.fd) : undefined;
    const [ticket, unmappedByPeers] = this.engine.expect();
    const region = this.engine.native.addRegion(memory.handle, address, size, fd, ticket, arena?.offset, keepsFd);
    const handles = [
      ...(fd === undefined ? [] : [FD_HANDLE]),
      ...(memory.kind.handle && !unmappable ? [memory.kind.handle] : []),
    ];
    if (readOnly || handles.length === 0)
      this.engine.native.restrict(region.handle, Boolean(readOnly), handles.length > 0);
    return this.track({ memory, allocation, native: region, size, handles, wrapped, readOnly }, unmappedByPeers);
  }

  private track(facts: Omit<Block, 'uses' | 'buffers' | 'free'>, unmappedByPeers: Promise<void>): Region {
    let fencing: Promise<void> | undefined;
    let returning: Promise<void> | undefined;
    const block: Block = {
      ...facts,
      uses: new ActiveUses(),
      buffers: new Set(),
      // If a client still maps the memory, `free` only fences it. `free` runs again once the client has unmapped it.
      free: async () => {
        await (fencing ??= this.fence(block));
        if (block.lent) return this.freeAfter(block.lent, block, () => block.free());
        await (returning ??= this.giveBack(block, unmappedByPeers));
      },
    };
    this.blocks.set(block.native.id, block);
    return new Region(block);
  }

  private async fence(block: Block): Promise<void> {
    const held = block.uses.releaseAll('the region was freed');
    for (const reference of block.buffers) {
      const buffer = reference.deref();
      if (buffer) native().detach(buffer);
    }
    await this.engine.fenced(held);
    const [ticket, fenced] = this.engine.expect();
    this.engine.native.retire(block.native.handle, ticket);
    await this.engine.fenced(fenced);
    this.blocks.delete(block.native.id);
  }

  private async giveBack(block: Block, unmappedByPeers: Promise<void>): Promise<void> {
    const unmapped = unmappedByPeers.then(() => true);
    if (await within(this.settings.timeouts.fence, unmapped, () => false))
      return this.fromProvider(block.memory, block.size, block.allocation.free());
    this.freeAfter(unmapped, block, () => block.allocation.free());
  }

  private freeAfter(unmapped: Promise<unknown>, { size, memory }: Block, free: () => unknown): void {
    this.log.info(`${formatSize(size)} of ${memory.kind.name} memory stays allocated while another process maps it`);
    unmapped.then(free).catch((error) => this.log.warn(messageOf(error)));
  }
}
