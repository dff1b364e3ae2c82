import { readFileSync } from 'node:fs';
import { loadAddon, type KeyTable, type RdmaPath, type Runs } from '../../../plugin.js';
import type { Cuda } from '../addon.js';

export type QueueHandle = { readonly handleOf: 'queue' };

export interface NativeQueue {
  readonly handle: QueueHandle;
  readonly number: number;
  readonly usesProxy: boolean;
}

/** The doorbell modes. Each mode's index is DOCA's number for it. */
export const DOORBELLS = ['auto', 'cpu', 'gpu'] as const;

/** The functions of native/bindings/gpunetio/addon.cc. native/gpunetio/poster.h says when each may be called. */
export interface GpunetioAddon {
  readonly deviceCodeVersion: string;
  pingPongPtx(): string;
  /** Throws NO_PATH if DOCA's library is missing, and PROTOCOL if its version is incompatible. */
  libraryVersion(): string;
  openQueue(
    device: number,
    settings: { domain: bigint; sink: KeyTable; doorbell: number; threads: number; patience: number },
  ): Promise<NativeQueue>;
  connect(queue: QueueHandle, path: RdmaPath): Promise<void>;
  post(queue: QueueHandle, local: Runs, localKeys: KeyTable, remote: Runs, remoteKeys: KeyTable): Promise<void>;
  drain(queue: QueueHandle, probe: KeyTable): Promise<void>;
  /** Returns the channel as the bytes of a kernel argument. */
  openChannel(queue: QueueHandle, local: KeyTable, remote: KeyTable): Uint8Array;
  closeChannel(queue: QueueHandle): void;
  /** Makes the `post` that is in progress return early. */
  cancel(queue: QueueHandle): void;
  /** Makes every kernel that waits on this queue, now or later, give up with an error. */
  stop(queue: QueueHandle): void;
  completed(queue: QueueHandle): number;
  close(queue: QueueHandle): Promise<void>;
}

export function addon(): GpunetioAddon {
  return loadAddon<GpunetioAddon>('gpunetio');
}

export const LIBRARY = 'DOCA GPUNetIO';

function driverVersion(): string {
  try {
    return /\b\d{3}\.[\d.]+/.exec(readFileSync('/proc/driver/nvidia/version', 'utf8'))?.[0] ?? 'unknown';
  } catch {
    return 'unknown';
  }
}

/** Returns the versions of DOCA, CUDA and the driver. Throws if DOCA's library is missing or incompatible. */
export function versionsOf(cuda: Cuda): Record<string, string> {
  return {
    [LIBRARY]: addon().libraryVersion(),
    'DOCA device code': addon().deviceCodeVersion,
    CUDA: cuda.version,
    'NVIDIA driver': driverVersion(),
  };
}
