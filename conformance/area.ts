import type { FarbufNode, Region, View } from '../index.js';
import { difference, images, regionSize, type Shape, type State } from './shapes.js';

export interface AreaSpec {
  readonly memory: string;
  readonly shape: Shape;
  /** Seeds the byte pattern. Both sides of a copy use the same seed. */
  readonly seed: number;
}

/** Returns a view of the shape's pieces for each region. The regions may be local or a peer's. */
export function piecesOf(shape: Shape, regions: readonly View[]): View[] {
  return shape.map(({ offset, size, stride, indices }, index) =>
    indices.length === 1
      ? regions[index]!.slice(offset, size)
      : regions[index]!.pages(size, indices, { offset, stride }),
  );
}

function cpuReaches(node: FarbufNode, region: Region): boolean {
  return node.memories.some(({ name, cpu }) => cpu && name === region.memory);
}

async function throughHost(node: FarbufNode, bytes: Buffer, copy: (host: Region) => Promise<unknown>): Promise<Buffer> {
  const host = node.wrap(bytes);
  await copy(host);
  await host.free();
  return bytes;
}

/**
 * Writes `bytes` to a region. Like `load`, it accesses CPU memory synchronously. If a copy wrongly resolves before its
 * bytes land, any delay here would give it time to finish, and so hide the bug.
 */
export async function store(node: FarbufNode, region: Region, bytes: Buffer): Promise<void> {
  if (cpuReaches(node, region)) region.bytes().set(bytes);
  else await throughHost(node, bytes, (host) => node.copy(host, region));
}

export async function load(node: FarbufNode, region: Region): Promise<Buffer> {
  if (cpuReaches(node, region)) return Buffer.from(region.bytes());
  return throughHost(node, Buffer.alloc(region.size), (host) => node.copy(region, host));
}

export function expectBytes(actual: Uint8Array, expected: Uint8Array, when: string): void {
  const fault = difference(actual, expected);
  if (fault) throw new Error(`${when}: ${fault}`);
}

/** One side of a copy: its pieces, and the guard bytes before, between and after them. */
export class Area {
  readonly pieces: View[];

  private constructor(
    private readonly node: FarbufNode,
    readonly spec: AreaSpec,
    readonly regions: Region[],
  ) {
    this.pieces = piecesOf(spec.shape, regions);
  }

  static async make(node: FarbufNode, spec: AreaSpec, state: State): Promise<Area> {
    const regions = await Promise.all(spec.shape.map((part) => node.alloc(regionSize(part), { memory: spec.memory })));
    const area = new Area(node, spec, regions);
    await area.fill(state);
    return area;
  }

  fill(state: State): Promise<unknown> {
    return this.prepare(state)();
  }

  /** Like `fill`, but only computes the bytes. The returned function writes them, which takes little time. */
  prepare(state: State): () => Promise<unknown> {
    const contents = images(this.spec.shape, state, this.spec.seed);
    return () => Promise.all(this.regions.map((region, index) => store(this.node, region, contents[index]!)));
  }

  /** Throws unless every byte of the regions is what `state` prescribes. `when` starts the error message. */
  async expect(state: State, when: string): Promise<void> {
    const seen = await Promise.all(this.regions.map((region) => load(this.node, region)));
    images(this.spec.shape, state, this.spec.seed).forEach((expected, index) => {
      expectBytes(seen[index]!, expected, seen.length > 1 ? `${when}, in region ${index}` : when);
    });
  }

  async free(): Promise<void> {
    await Promise.all(this.regions.map((region) => region.free()));
  }
}
