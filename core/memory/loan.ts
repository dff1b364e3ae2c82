import type { ForeignMemory } from '../contracts/memory-provider.js';
import { ADDRESS_HANDLE, FD_HANDLE } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import type { Block } from './block.js';
import type { Region } from './region.js';
import type { LocalPlace } from './view.js';
import { native } from '../native/bindings.js';
import { deferred, ignore, type Deferred } from '../waiting.js';

/** Lends a region to a client process, and keeps the memory allocated for as long as the client maps it. */
export class RegionLoan {
  private readonly block: Block;
  private loan?: Deferred<void>;
  /** Whether the client runs in this process and uses the region's address directly, without a mapping of its own. */
  isInPlace = false;

  constructor(
    readonly region: Region,
    /** Whether the region maps a peer's memory, from `node.map()`. */
    private readonly borrowed: boolean,
  ) {
    this.block = (region.place as LocalPlace).blocks[0] as Block;
  }

  get facts() {
    return { size: this.region.size, memory: this.region.memory, readOnly: this.block.readOnly === true };
  }

  /** Describes how the client can map the region. Any file descriptor in the result still belongs to the region. */
  async export(sameProcess = false): Promise<ForeignMemory> {
    const { allocation, uses, memory, size } = this.block;
    uses.check();
    const [fd = -1, offset] = native().fileOf(this.block.native.handle);
    this.block.lent = (this.loan ??= deferred()).promise;
    if (fd >= 0) return { type: FD_HANDLE, fd, offset, size };
    const { address } = allocation;
    this.isInPlace = sameProcess && address !== undefined;
    if (this.isInPlace) return { type: ADDRESS_HANDLE, address, size };
    if (!memory.provider.export) {
      throw new FarbufError('NO_PATH', `${memory.kind.name} memory cannot be mapped by another process`, {
        fix: 'Copy it to a host region',
      });
    }
    return memory.provider.export(memory.kind.name, allocation, size);
  }

  /** Records that the client no longer maps the region. */
  unmapped(): void {
    this.loan?.resolve();
    this.loan = this.block.lent = undefined;
  }

  /** Fences the region now. If the client still maps the memory, it stays allocated until `unmapped` is called. */
  async free(): Promise<void> {
    if (!this.borrowed || !this.loan) return this.region.free();
    // Delay the free until the client unmaps, since freeing tells the peer that nobody maps its memory any more.
    this.loan.promise.then(() => this.region.free()).catch(ignore);
    await this.block.uses.releaseAll('the region was freed');
  }

  get isMapped(): boolean {
    return this.loan !== undefined;
  }
}
