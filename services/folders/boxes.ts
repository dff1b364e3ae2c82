// A box is a shared host buffer that lets one copy carry many small files, or many deltas of a large file.
import { FarbufError, type Region, type ServiceContext } from '../../core/index.js';
import { BOX_BYTES } from './calls.js';

const MOST_BOXES = 8;

export class Boxes {
  private readonly regions = new Map<string, Region>();
  private count = 0;

  constructor(private readonly ctx: ServiceContext) {}

  /** Allocates and shares a host buffer (a "box"). Returns the share's name, which identifies the box. */
  async make(size: number, access: 'read' | 'write'): Promise<string> {
    if (size > BOX_BYTES || this.count >= MOST_BOXES)
      throw new FarbufError('LIMIT', `a sync has at most ${MOST_BOXES} boxes of ${BOX_BYTES} bytes at each end`);
    this.count++;
    const region = await this.ctx.node.alloc(size, { memory: 'host' });
    const { name } = await this.ctx.node.share(region, { access }).catch(async (error) => {
      await region.free();
      throw error;
    });
    this.regions.set(name, region);
    return name;
  }

  get(box: string): Region {
    const region = this.regions.get(box);
    if (!region) throw new FarbufError('PROTOCOL', 'the sync has no such box');
    return region;
  }

  /** Returns a function that reads the box in order: each call returns the next `length` bytes. */
  reader(box: string): (length: number) => Uint8Array {
    const region = this.get(box);
    let position = 0;
    return (length) => region.bytes((position += length) - length, length);
  }

  async free(box: string): Promise<void> {
    const region = this.get(box);
    this.regions.delete(box);
    this.count--;
    await region.free();
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.regions.keys()].map((box) => this.free(box)));
  }
}
