// Passes channels to kernels as launch arguments.
import { FarbufError, type Channel } from '../../plugin.js';
import type { CudaDevice } from './addon.js';

const open = new WeakMap<Channel, Uint8Array>();

/** Calls `use` with a channel that is valid only until `use` returns. */
export function withChannel(device: CudaDevice, bytes: Uint8Array, use: (channel: Channel) => void): void {
  const channel = Object.freeze({ channelOf: device.kind });
  open.set(channel, bytes);
  try {
    use(channel);
  } finally {
    open.delete(channel);
  }
}

export function bytesOfChannel(device: CudaDevice, channel: Channel, position: number): Uint8Array {
  const bytes = open.get(channel);
  if (!bytes) {
    throw new FarbufError('STALE', `argument ${position} is a channel that is no longer open`, {
      fix: 'Launch inside the function that node.channel() calls, before any await',
    });
  }
  if (channel.channelOf === device.kind) return bytes;
  throw new FarbufError('INVALID', `argument ${position} is a channel of ${channel.channelOf}, not ${device.kind}`, {
    fix: `Launch the kernel on ${channel.channelOf}`,
  });
}
