import type {
  Channel,
  GpuDevice,
  GpuDriver,
  GpuEvent,
  GpuModule,
  Kernel,
  Launch,
  MemoryArgument,
  Scalar,
  SurfaceShape,
} from './contracts/gpu-driver.js';
import { FarbufError } from './errors.js';
import type { Block } from './memory/block.js';
import type { Region } from './memory/region.js';
import type { Regions } from './memory/regions.js';
import { View } from './memory/view.js';
import { native } from './native/bindings.js';
import { checkCopy } from './transfer/checks.js';
import { ignore } from './waiting.js';

export interface Surface {
  readonly region: Region;
  readonly bytesPerRow: number;
  /** The system's id for the surface, such as an IOSurfaceID or a CUDA surface object. */
  readonly id: number;
}

function isSurface(argument: unknown): argument is Surface {
  return (argument as Partial<Surface> | undefined)?.region instanceof View;
}

/** Runs kernels on one GPU, through its driver. */
export class Gpu {
  readonly #driver: GpuDriver;
  readonly #regions: Regions;

  /** @internal */
  constructor(
    readonly device: GpuDevice,
    driver: GpuDriver,
    regions: Regions,
  ) {
    this.#driver = driver;
    this.#regions = regions;
  }

  async load(code: string | Uint8Array): Promise<GpuModule> {
    return this.#driver.load(this.device.kind, code);
  }

  /** Loads the kernel that measures the latency between two GPUs. `GpuDriver.pingPongKernel` describes it. */
  async loadPingPong(): Promise<Kernel> {
    if (!this.#driver.pingPongKernel)
      throw new FarbufError('NO_PATH', `kernels on ${this.device.kind} cannot signal a peer`, {
        fix: 'Use "farbuf bench --latency"',
      });
    return (await this.load(this.#driver.pingPongKernel())).kernel('ping_pong');
  }

  /** @internal Loads the driver's `deltaKernels`. Returns undefined if the driver has none. */
  async loadDeltaKernels(): Promise<GpuModule | undefined> {
    return this.#driver.deltaKernels ? this.load(this.#driver.deltaKernels()) : undefined;
  }

  /** Queues a kernel and returns its completion event. Views in `args` become pointers: pass contiguous local ones. */
  launch(kernel: Kernel, launch: Launch<Scalar | View | Surface | Channel>): GpuEvent {
    const blocks: Block[] = [];
    const args = launch.args.map((argument) => {
      if (isSurface(argument)) return { ...this.#pointerTo(argument.region, blocks), surface: true };
      return argument instanceof View ? this.#pointerTo(argument, blocks) : argument;
    });
    this.#driver.launch(this.device.kind, kernel, { ...launch, args });
    return this.#holdUntilDone(blocks);
  }

  /** Queues a device-side copy between two contiguous local views, which runs in order with kernels. */
  blit(from: View, to: View): GpuEvent {
    if (!this.#driver.blit) throw new FarbufError('NO_PATH', `${this.device.kind} has no blits`, { fix: 'Use copy()' });
    const blocks: Block[] = [];
    const [source, destination] = [this.#pointerTo(from, blocks), this.#pointerTo(to, blocks)];
    checkCopy([from], [to]);
    this.#driver.blit(this.device.kind, source, destination, from.size);
    return this.#holdUntilDone(blocks);
  }

  /** Allocates a region that graphics APIs can also use as an image. */
  async surface(shape: SurfaceShape): Promise<Surface> {
    if (!this.#driver.surface)
      throw new FarbufError('NO_PATH', `${this.device.kind} has no surfaces`, { fix: 'Use alloc()' });
    const { memory, allocation, size, bytesPerRow, id } = await this.#driver.surface(this.device.kind, { ...shape });
    return { region: await this.#regions.take(allocation, size, memory), bytesPerRow, id };
  }

  /** Returns an event that completes when everything launched so far has finished. */
  event(): GpuEvent {
    return this.#driver.event(this.device.kind);
  }

  #holdUntilDone(blocks: Block[]): GpuEvent {
    const event = this.event();
    // Register the queued work as a use of each region, so that free() waits for the work to finish.
    const finished = event.wait().catch(ignore);
    const drops = blocks.map((block) => block.uses.add(() => finished));
    void finished.then(() => drops.forEach((drop) => drop()));
    return event;
  }

  #pointerTo(view: View, blocks: Block[]): MemoryArgument {
    if (!('local' in view.place) || view.pieces !== 1) {
      throw new FarbufError('INVALID', "a kernel's argument must be a local, contiguous view that is not empty");
    }
    const [id = 0, offset = 0] = native().spanned(view.layout).ranges;
    const block = view.place.blocks.find((it) => it.native.id === id) as Block;
    block.uses.check();
    if (!this.#regions.owns(block))
      throw new FarbufError('INVALID', 'the region belongs to another node of this process');
    blocks.push(block);
    return { memory: block.memory.kind, allocation: block.allocation, offset, length: view.size };
  }
}
