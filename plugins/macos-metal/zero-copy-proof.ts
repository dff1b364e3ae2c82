import { randomInt } from 'node:crypto';
import { FarbufError, messageOf, type DoctorPeer, type Finding } from '../../plugin.js';
import type { Metal } from './metal.js';
import type { Rdma } from './rdma.js';

const BYTES = 64 << 20;
const BLOCK = 256;
const MULTIPLIER = 2654435761;

const SOURCE = `#include <metal_stdlib>
kernel void farbuf_pattern(device uint* words [[buffer(0)]], constant uint& seed [[buffer(1)]],
                           uint index [[thread_position_in_grid]]) {
  words[index] = index * ${MULTIPLIER}u + seed;
}`;

function firstWrongWord(bytes: ArrayBuffer, seed: number): number {
  const words = new Int32Array(bytes);
  for (let i = 0; i < words.length; i++) if (words[i] !== ((Math.imul(i, MULTIPLIER) + seed) | 0)) return i;
  return -1;
}

async function sendTo(peer: DoctorPeer, block: ArrayBuffer, shown: string): Promise<Finding> {
  try {
    await peer.send(new Uint8Array(block), { memory: 'iosurface', transport: 'thunderbolt' });
    return {
      status: 'ok',
      evidence: `${shown}\nit went to ${peer.url} over the cable with no host copy, and the checksums there agree`,
    };
  } catch (error) {
    if (!(error instanceof FarbufError) || error.code === 'CHECKSUM') throw error;
    return { status: 'warning', evidence: `${shown}\nit was not sent to ${peer.url}: ${error.reason}`, fix: error.fix };
  }
}

/**
 * Checks that an IOSurface, a Metal buffer and an RDMA registration share the same pages. A GPU kernel writes a
 * pattern, which is then read back through each of the three.
 */
export async function proveZeroCopy(
  { addon, device }: Metal,
  rdma: Rdma | undefined,
  port: string | undefined,
  peer?: DoctorPeer,
): Promise<Finding> {
  const endings: (() => void | Promise<void>)[] = [];
  const kept = <T>(value: T, end: (value: T) => void | Promise<void>) => (endings.push(() => end(value)), value);
  const surface = async () =>
    kept(await addon.createSurface({ kIOSurfaceAllocSize: BYTES }), (it) => addon.releaseSurface(it.handle));
  try {
    const [block, second] = [await surface(), await surface()];
    const [buffer, copy] = [block, second].map(({ address }) => ({
      buffer: kept(device.wrap(address, BYTES), addon.release),
      offset: 0,
    }));
    if (rdma && port) {
      endings.push(rdma.expose(block.address, BYTES));
      rdma.addon.allocateDomain(port);
      for (let done = 0, step; done < BYTES; done += step) {
        step = rdma.addon.reach(port, block.address + BigInt(done));
        if (step === 0) throw new Error(`${port} refused to register an IOSurface`);
      }
    }

    const seed = randomInt(2 ** 31);
    const library = kept(await device.compile(SOURCE), addon.release);
    const pipeline = kept(device.pipeline(library, 'farbuf_pattern'), addon.release);
    const shape = Uint32Array.of(BYTES / 4 / BLOCK, 1, 1, BLOCK, 1, 1, 0);
    await device.wait(device.launch(pipeline, shape, [buffer!, new Uint8Array(Uint32Array.of(seed).buffer)]));
    await device.wait(device.blit(buffer!, copy!, BYTES));

    const views = {
      'the IOSurface': block.address,
      'the Metal buffer': addon.contents(buffer!.buffer),
      'a blit by the GPU': second.address,
    };
    for (const [view, address] of Object.entries(views)) {
      const wrong = firstWrongWord(addon.view(address, BYTES), seed);
      if (wrong >= 0) throw new Error(`${view} does not show the kernel's pattern at byte ${wrong * 4}`);
    }
    const shown = `a kernel wrote 64 MiB, and ${Object.keys(views).join(', ')} all show it`;
    if (port) {
      const evidence = `${shown}, while ${port} had the same pages registered`;
      return peer ? await sendTo(peer, addon.view(block.address, BYTES), evidence) : { status: 'ok', evidence };
    }
    return {
      status: 'warning',
      evidence: `${shown}; no RDMA port is up to register it`,
      fix: 'See the Thunderbolt checks',
    };
  } catch (error) {
    return {
      status: 'failure',
      evidence: messageOf(error),
      fix: 'Report this, with the Mac model and the macOS version',
    };
  } finally {
    for (const end of endings.reverse()) await end();
  }
}
