// The eGPU's driver. Its kernels are Python functions on tinygrad tensors, which tinygrad compiles for the card.
import {
  FarbufError,
  type GpuDevice,
  type GpuDriver,
  type GpuEvent,
  type GpuModule,
  type Json,
  type Kernel,
  type Launch,
  type MemoryArgument,
  type Scalar,
} from '../../plugin.js';
import type { Egpu } from './egpu.js';
import type { EgpuAllocation } from './memory.js';
import { TinygradBlock, type TinygradVram } from './tinygrad-vram.js';

const TEST_KERNEL = `
import time

def slow_fill(value, memory, size, milliseconds):
    time.sleep(milliseconds / 1000)
    memory.assign(memory.full_like(value))
`;

const WHOLE: Record<string, (value: bigint) => bigint> = {
  u32: (value) => BigInt.asUintN(32, value),
  i32: (value) => BigInt.asIntN(32, value),
  u64: (value) => BigInt.asUintN(64, value),
};

interface Loaded {
  readonly module: { readonly number: number; unloaded: boolean };
  readonly parameters: number;
}

const invalid = (reason: string) => new FarbufError('INVALID', reason);

/** Encodes numbers as text, since JSON has neither 64-bit integers nor infinities. */
function encodeScalar(scalar: Scalar): Json {
  const [type, value] = (Object.entries(scalar ?? {})[0] ?? []) as [string, number | bigint];
  if (type === 'f32' && typeof value === 'number') return { real: String(Math.fround(value)) };
  if (type === 'f64' && typeof value === 'number') return { real: String(value) };
  const isWhole = typeof value === 'bigint' || Number.isInteger(value);
  if (isWhole && Object.hasOwn(WHOLE, type) && WHOLE[type]!(BigInt(value)) === BigInt(value))
    return { whole: BigInt(value).toString() };
  throw invalid("a kernel's argument is a view, or one of u32, i32, u64, f32 and f64 with a value that fits");
}

/**
 * Throws if the card cannot access the memory. Otherwise returns a function that locates the memory for the sidecar, as
 * [buffer number, offset].
 */
function locate({ memory, allocation, offset }: MemoryArgument): (vram: TinygradVram) => Promise<[number, number]> {
  const { block, dma } = allocation as EgpuAllocation;
  if (block instanceof TinygradBlock) return async () => [block.number, offset];
  if (dma) return async (vram) => [await vram.numberOf(dma.pool), dma.offset + offset];
  throw invalid(`the eGPU cannot reach ${memory.name} memory`);
}

export class EgpuDriver implements GpuDriver {
  readonly name = 'tinygpu';
  readonly testKernel?: string;
  readonly #kernels = new WeakMap<Kernel, Loaded>();
  /** The work queued since the last `event()` call. If this work fails, only the next event's `wait` rejects. */
  #work: Promise<void> = Promise.resolve();

  constructor(private readonly egpu: Egpu) {
    if (egpu.options.vram === 'tinygrad') this.testKernel = TEST_KERNEL;
  }

  devices(): readonly GpuDevice[] {
    return [this.egpu.device];
  }

  async load(_kind: string, code: string | Uint8Array): Promise<GpuModule> {
    const vram = await this.egpu.tinygrad();
    const text = typeof code === 'string' ? code : new TextDecoder().decode(code);
    const { number, parameters } = await vram.load(text.replace(/^\uFEFF/, ''));
    const module = { number, unloaded: false };
    return {
      kernel: (name) => {
        if (!Object.hasOwn(parameters, name))
          throw new FarbufError(
            'NOT_FOUND',
            `the code has no function "${name}", only: ${Object.keys(parameters).join(', ')}`,
          );
        const kernel = { name };
        this.#kernels.set(kernel, { module, parameters: parameters[name]! });
        return kernel;
      },
      unload: async () => {
        if (module.unloaded) return;
        module.unloaded = true;
        await this.#work.catch(() => {});
        await vram.ask({ do: 'unload', number });
      },
    };
  }

  /** Queues a kernel. The launch's grid and block are ignored, since tinygrad chooses them. */
  launch(_kind: string, kernel: Kernel, { args }: Launch): void {
    const loaded = this.#kernels.get(kernel);
    if (!loaded || loaded.module.unloaded) throw invalid(`kernel "${kernel.name}" is not loaded on the eGPU`);
    if (args.length !== loaded.parameters)
      throw invalid(`kernel "${kernel.name}" takes ${loaded.parameters} arguments, not ${args.length}`);
    const encoders = args.map((argument): ((vram: TinygradVram) => Json | Promise<Json>) => {
      if (!Object.hasOwn(argument ?? {}, 'allocation')) {
        const value = encodeScalar(argument as Scalar);
        return () => value;
      }
      const [find, { length }] = [locate(argument as MemoryArgument), argument as MemoryArgument];
      return async (vram) => ({ memory: [...(await find(vram)), length!] });
    });
    this.#work = this.#work.then(async () => {
      const vram = await this.egpu.tinygrad();
      await vram.launch(loaded.module.number, kernel.name, await Promise.all(encoders.map((encode) => encode(vram))));
    });
    this.#work.catch(() => {});
  }

  event(): GpuEvent {
    const work = this.#work;
    this.#work = work.catch(() => {});
    return { wait: () => work };
  }
}
