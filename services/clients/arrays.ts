// Turns a client's arrays into regions. The client runs in this process, so it identifies each array by its address.
import { ADDRESS_HANDLE, allSettledOrThrow, FarbufError, type CoreNode, type Region } from '../../core/index.js';

export interface ArraySpec {
  readonly memory: string;
  readonly address: number;
  readonly size: number;
  readonly readOnly?: boolean;
  readonly unmappable?: boolean;
}

export function refuseAddress(): never {
  throw new FarbufError('DENIED', "only a client in the node's own process can name memory by its address");
}

export function freeAll(regions: readonly Region[]): Promise<unknown> {
  return allSettledOrThrow(regions.map((region) => region.free()));
}

/** Adopts each array as a region. If one fails, frees the regions made so far and throws. */
export async function adoptArrays(node: CoreNode, arrays: readonly ArraySpec[]): Promise<Region[]> {
  const regions: Region[] = [];
  try {
    for (const { memory, address, ...rest } of arrays)
      regions.push(await node.adopt({ ...rest, type: ADDRESS_HANDLE, address: BigInt(address) }, { memory }));
    return regions;
  } catch (error) {
    await freeAll(regions);
    throw error;
  }
}
