import type { Allocation, MemoryKind } from './memory-provider.js';

export interface GpuDevice {
  /** The name of this device's kind of memory, such as `cuda:0`. */
  readonly kind: string;
  readonly model: string;
  readonly memoryBytes: number;
  /** The device's PCI address, if it has one. */
  readonly busId?: string;
  /** Reads any further details from the device. Each driver chooses the object's shape. */
  details?(): Promise<object>;
}

/** A marker in a device's work queue, like a CUDA event. Any object of this shape can be a copy's `after` option. */
export interface GpuEvent {
  /** Settles when all the work before the event has finished, without blocking the caller's thread. */
  wait(): Promise<void>;
}

export interface Kernel {
  readonly name: string;
}

export interface GpuModule {
  kernel(name: string): Kernel;
  unload(): void | Promise<void>;
}

export type Scalar = { u32: number } | { i32: number } | { u64: number | bigint } | { f32: number } | { f64: number };

/** An opaque kernel argument that lets the kernel write to a peer. */
export interface Channel {
  /** The GPU whose kernels may use this channel, such as `cuda:0`. */
  readonly channelOf: string;
}

export interface MemoryArgument {
  readonly memory: MemoryKind;
  readonly allocation: Allocation;
  readonly offset: number;
  readonly length?: number;
  /** Set if the caller passed a `Surface` object as the argument, rather than the surface's region. */
  readonly surface?: boolean;
}

export interface SurfaceShape {
  readonly width: number;
  readonly height: number;
  /** 4 by default. */
  readonly bytesPerElement?: number;
  /** A four-character code, such as `BGRA`. */
  readonly pixelFormat?: string;
}

/** Zeroed memory that graphics APIs can also use as an image. */
export interface SurfaceAllocation {
  readonly memory: string;
  readonly allocation: Allocation;
  readonly size: number;
  readonly bytesPerRow: number;
  /** The system's id for the surface, such as an IOSurfaceID or a CUDA surface object. */
  readonly id: number;
}

export type Dimensions = number | readonly [x: number, y?: number, z?: number];

export interface Launch<Argument = Scalar | MemoryArgument | Channel> {
  readonly grid: Dimensions;
  readonly block: Dimensions;
  readonly sharedBytes?: number;
  readonly args: readonly Argument[];
}

/** Runs code on devices. On each device, launches and events take effect in the order in which they were queued. */
export interface GpuDriver {
  readonly name: string;
  /**
   * Kernel code, in a format that `load` accepts. `farbuf plugin test` uses it to check launches and events. It must
   * define the single-thread kernel `slow_fill(u32 value, memory, u64 bytes, u32 milliseconds)`, which waits and then
   * sets every byte to `value`.
   */
  readonly testKernel?: string | Uint8Array;
  /**
   * Returns the kernel code for `farbuf bench --ping-pong`. It must define the single-thread kernel `ping_pong(channel,
   * words, u32 rounds, u32 starts)`. That kernel and the peer's kernel signal each other through `words[0]`. The
   * one with `starts` set signals first. Each stores the end time of round N in `words[N]`, in nanoseconds.
   */
  pingPongKernel?(): string | Uint8Array;
  /**
   * Returns the kernel code with which `publish` and `follow` compare and patch tensors on the device. It must define
   * the kernels of native/cuda/deltas.cu. If this method is absent, tensors are compared and patched in host memory.
   */
  deltaKernels?(): string | Uint8Array;
  devices(): readonly GpuDevice[];
  /** Loads a module onto a device. `code` is in the driver's own format, such as PTX or a cubin. */
  load(kind: string, code: string | Uint8Array): GpuModule | Promise<GpuModule>;
  /** Queues the kernel. Throws if the kernel or the memory belongs to another device. */
  launch(kind: string, kernel: Kernel, launch: Launch): void;
  event(kind: string): GpuEvent;
  /** Queues a device-side copy, which runs in order with kernel launches. */
  blit?(kind: string, from: MemoryArgument, to: MemoryArgument, length: number): void;
  surface?(kind: string, shape: SurfaceShape): SurfaceAllocation | Promise<SurfaceAllocation>;
  close?(): void | Promise<void>;
}
