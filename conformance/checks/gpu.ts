// Checks that run on each device of a GPU driver.
import type { Gpu, GpuEvent, GpuModule, Region, View } from '../../index.js';
import { expectBytes, load } from '../area.js';
import { ensure, Skip } from '../outcome.js';
import type { LocalContext } from './memory.js';

const SIZE = 1000;
const DELAY_MS = 100;

interface Bench {
  readonly gpu: Gpu;
  readonly module: GpuModule;
  readonly region: Region;
  fill(view: View, value: number, delay?: number): GpuEvent;
}

async function withKernel({ node, probe, kind }: LocalContext, use: (bench: Bench) => Promise<void>): Promise<void> {
  const { testKernel } = probe.drivers.find((driver) => driver.devices().some((device) => device.kind === kind))!;
  if (!testKernel) throw new Skip('the driver has no testKernel');
  const gpu = node.gpu(kind);
  const [module, region] = [await gpu.load(testKernel), await node.alloc(SIZE, { memory: kind })];
  const kernel = module.kernel('slow_fill');
  const fill = (view: View, value: number, delay = 0) =>
    gpu.launch(kernel, { grid: 1, block: 1, args: [{ u32: value }, view, { u64: view.size }, { u32: delay }] });
  await use({ gpu, module, region, fill });
  await region.free();
  await module.unload();
}

async function refuses(what: string, action: () => unknown): Promise<void> {
  try {
    await action();
  } catch (error) {
    return ensure(error instanceof Error && error.message, `it refused ${what} without saying why`);
  }
  throw new Error(`it accepted ${what}`);
}

export const GPU_CHECKS: Record<string, (context: LocalContext) => Promise<void>> = {
  async 'describes its device'({ node, kind }) {
    const { model, memoryBytes } = node.gpu(kind).device;
    ensure(typeof model === 'string' && model, 'the device has no model');
    ensure(memoryBytes > 0, `memoryBytes is ${memoryBytes}`);
  },

  'settles an event on an idle device': ({ node, kind }) => node.gpu(kind).event().wait(),

  'refuses what is not code': ({ node, kind }) =>
    refuses('plain words as code', () => node.gpu(kind).load('no kernel')),

  'runs kernels in order, on the bytes that they are given': (context) =>
    withKernel(context, async ({ gpu, region, fill }) => {
      fill(region.slice(3, 900), 0xc1, DELAY_MS);
      fill(region.slice(101, 50), 0xc2);
      await gpu.event().wait();
      const expected = Buffer.alloc(SIZE).fill(0xc1, 3, 903).fill(0xc2, 101, 151);
      expectBytes(await load(context.node, region), expected, 'when the event settled');
    }),

  'holds a copy back until its event': (context) =>
    withKernel(context, async ({ region, fill }) => {
      const host = await context.node.alloc(SIZE, { memory: 'host' });
      await context.node.copy(region, host, { after: fill(region, 0xc3, DELAY_MS) });
      expectBytes(host.bytes(), Buffer.alloc(SIZE, 0xc3), 'after the copy');
      await host.free();
    }),

  'refuses a kernel that it does not have': (context) =>
    withKernel(context, async ({ gpu, module, region }) => {
      await refuses('an unknown name', () => module.kernel('no_such_kernel'));
      const args = [{ u32: 1 }, region, { u64: SIZE }, { u32: 0 }];
      await refuses('a kernel that it never loaded', () => gpu.launch({ name: 'other' }, { grid: 1, block: 1, args }));
    }),
};
