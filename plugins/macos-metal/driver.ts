import {
  FarbufError,
  type GpuDevice,
  type GpuDriver,
  type GpuEvent,
  type GpuModule,
  type Kernel,
  type Launch,
  type MemoryArgument,
  type SurfaceAllocation,
  type SurfaceShape,
} from '../../plugin.js';
import { bytesOf, shapeOf } from './launch-arguments.js';
import { IOSURFACE, METAL, type MetalMemory } from './memory.js';
import { QUEUE_DEPTH, roundUp, type BufferPlace, type Metal, type MetalObject, type Work } from './metal.js';

const MOST_ARGUMENTS = 31;
const BLIT_UNIT = 4n;

// Metal kernels have no clock, so the delay is a loop of about 4000 loads per millisecond.
const TEST_KERNEL = `#include <metal_stdlib>
kernel void slow_fill(constant uint& value [[buffer(0)]], volatile device uchar* bytes [[buffer(1)]],
                      constant ulong& size [[buffer(2)]], constant uint& milliseconds [[buffer(3)]]) {
  for (uint i = 0; i < milliseconds * 4000; i++) bytes[0] = bytes[0];
  for (ulong i = 0; i < size; i++) bytes[i] = uchar(value);
}`;

interface Loaded {
  readonly library: MetalObject;
  readonly pipelines: Map<string, MetalObject>;
}

/** Drives the single GPU of an Apple silicon Mac, which serves both `metal` and `iosurface` memory. */
export class MetalDriver implements GpuDriver {
  readonly name = METAL;
  readonly testKernel = TEST_KERNEL;
  readonly #loaded = new Set<Loaded>();
  readonly #kernels = new WeakMap<Kernel, Loaded>();
  /** Settles when the most recently submitted work has finished. */
  #latest: Promise<void> = Promise.resolve();
  #unfinished = 0;
  /** Launches and blits that are waiting for room in Metal's queue. Each callback submits one of them. */
  readonly #heldBack: (() => void)[] = [];

  constructor(
    private readonly metal: Metal,
    private readonly memory: MetalMemory,
  ) {}

  devices(): readonly GpuDevice[] {
    const { model, workingSet } = this.metal.device;
    return [METAL, IOSURFACE].map((kind) => ({ kind, model, memoryBytes: workingSet }));
  }

  async load(_kind: string, code: string | Uint8Array): Promise<GpuModule> {
    const { device } = this.metal;
    const source = code instanceof Uint8Array ? new TextDecoder().decode(code) : code;
    if (typeof source !== 'string' || source === '') {
      throw new FarbufError('INVALID', 'a Metal module is source text in the Metal Shading Language');
    }
    const loaded: Loaded = { library: await device.compile(source.replace(/^\uFEFF/, '')), pipelines: new Map() };
    this.#loaded.add(loaded);
    return {
      kernel: (name) => {
        this.#requireLoaded(loaded);
        if (!loaded.pipelines.has(name)) loaded.pipelines.set(name, device.pipeline(loaded.library, String(name)));
        const kernel = Object.freeze({ name });
        this.#kernels.set(kernel, loaded);
        return kernel;
      },
      unload: () => this.#unload(loaded),
    };
  }

  launch(_kind: string, kernel: Kernel, launch: Launch): void {
    const loaded = this.#kernels.get(kernel);
    if (!loaded) throw new FarbufError('INVALID', 'the kernel was not loaded on metal by this node');
    this.#requireLoaded(loaded);
    if (launch.args.length > MOST_ARGUMENTS) {
      throw new FarbufError('LIMIT', `a Metal kernel takes at most ${MOST_ARGUMENTS} arguments`);
    }
    this.#submit((place) => {
      const args = launch.args.map((it, i) => (isMemory(it) ? place(it, `argument ${i + 1}`) : bytesOf(it, i + 1)));
      const shape = shapeOf(launch);
      return () => this.metal.device.launch(loaded.pipelines.get(kernel.name)!, shape, args);
    });
  }

  blit(_kind: string, from: MemoryArgument, to: MemoryArgument, length: number): void {
    const starts = [from, to].map(({ allocation, offset }) => (allocation.address ?? 0n) + BigInt(offset));
    if ([...starts, BigInt(length)].some((it) => it % BLIT_UNIT !== 0n)) {
      throw new FarbufError('INVALID', `a blit's size and offsets are multiples of ${BLIT_UNIT} bytes`, {
        fix: 'Use copy()',
      });
    }
    this.#submit((place) => {
      const [source, destination] = [place(from, 'the source'), place(to, 'the destination')];
      return () => this.metal.device.blit(source, destination, length);
    });
  }

  /** Returns an event for the most recently submitted launch or blit. It rejects if that work failed. */
  event(): GpuEvent {
    const reached = this.#latest;
    return { wait: () => reached };
  }

  surface(_kind: string, shape: SurfaceShape): Promise<SurfaceAllocation> {
    return this.memory.surface(shape);
  }

  async close(): Promise<void> {
    await Promise.allSettled([this.#latest]);
    for (const loaded of this.#loaded) await this.#unload(loaded);
    this.metal.device.close();
  }

  /**
   * Queues GPU work. `prepare` runs at once to check the arguments, and returns a function that submits the work. That
   * function is called when Metal's queue has room.
   */
  #submit(prepare: (place: (argument: MemoryArgument, name: string) => BufferPlace) => () => Work): void {
    const temporary: MetalObject[] = [];
    // A command buffer retains the buffers that it uses, so temporary ones can be released once it is encoded.
    const release = () => temporary.forEach((buffer) => this.metal.addon.release(buffer));
    let work: Promise<Work>;
    try {
      const encode = prepare((argument, name) => this.#place(argument, name, temporary));
      work = this.#unfinished < QUEUE_DEPTH ? Promise.resolve(encode()) : this.#holdBack(encode);
    } catch (error) {
      release();
      throw error;
    }
    work.then(release, release);
    this.#unfinished++;
    // Chain the waits, so that they use one thread however much work is queued.
    const wait = () => this.#waitFor(work);
    this.#latest = this.#latest.then(wait, wait);
    this.#latest.catch(() => {});
  }

  #holdBack(encode: () => Work): Promise<Work> {
    // Call `encode` synchronously when a slot frees up. If it ran later, a new launch could overtake this one.
    return new Promise((resolve) => this.#heldBack.push(() => resolve((async () => encode())())));
  }

  async #waitFor(work: Promise<Work>): Promise<void> {
    try {
      await this.metal.device.wait(await work);
    } finally {
      this.#unfinished--;
      this.#heldBack.shift()?.();
    }
  }

  /** Returns a Metal buffer and offset for any CPU-accessible memory, even memory mapped from another process. */
  #place({ memory, allocation, offset, length }: MemoryArgument, name: string, temporary: MetalObject[]): BufferPlace {
    if (!memory.cpu || allocation.address === undefined || length === undefined) {
      const fix = 'Copy it to metal first';
      throw new FarbufError('INVALID', `${name} is ${memory.name} memory, which this GPU cannot reach`, { fix });
    }
    const { addon, device } = this.metal;
    const address = allocation.address + BigInt(offset);
    const intoPage = Number(address % BigInt(addon.pageBytes));

    const own = this.memory.bufferOf(allocation);
    if (own) return { buffer: own, offset };
    const buffer = device.wrap(address - BigInt(intoPage), roundUp(intoPage + length, addon.pageBytes));
    temporary.push(buffer);
    return { buffer, offset: intoPage };
  }

  #requireLoaded(loaded: Loaded): void {
    if (!this.#loaded.has(loaded)) throw new FarbufError('STALE', 'the module has been unloaded');
  }

  async #unload(loaded: Loaded): Promise<void> {
    if (!this.#loaded.delete(loaded)) return;
    if (this.#heldBack.length > 0) await Promise.allSettled([this.#latest]);
    for (const object of [...loaded.pipelines.values(), loaded.library]) this.metal.addon.release(object);
  }
}

function isMemory(argument: unknown): argument is MemoryArgument {
  return typeof argument === 'object' && argument !== null && 'allocation' in argument;
}
