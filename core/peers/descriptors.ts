import { Socket } from 'node:net';
import { pipeline, type Duplex } from 'node:stream';
import type { LinkSetup } from '../contracts/transport.js';
import { native } from '../native/bindings.js';
import { ignore } from '../waiting.js';

/** Returns the native functions for passing descriptors over Unix sockets, which Node cannot do. */
export function descriptors() {
  const { socketPair, peerUser, sendDescriptor, receiveDescriptor, duplicate } = native();
  return { socketPair, peerUser, sendDescriptor, receiveDescriptor, duplicate };
}

export function isPlainSocket(stream: Duplex): boolean {
  return Object.getPrototypeOf(stream) === Socket.prototype;
}

/**
 * Returns a descriptor through which the engine can use a stream. A plain socket's descriptor is taken over from
 * Node.js. Any other stream is piped through a socket pair.
 */
export function descriptorOf(stream: Duplex): number {
  if (isPlainSocket(stream)) {
    // Node has no public API for a socket's descriptor.
    const handle = Reflect.get(stream, '_handle') as { fd: number } | null;
    if (!handle) throw new Error('the connection was closed');
    const fd = native().duplicate(handle.fd);
    stream.destroy();
    return fd;
  }
  const [ours, engines] = native().socketPair();
  const pump = new Socket({ fd: ours, readable: true, writable: true });
  pipeline(stream, pump, stream, ignore);
  return engines;
}

/**
 * Takes the streams from Node.js, waits until the peer has done the same, and calls `use` with their descriptors.
 * Without the wait, the peer's Node.js could read bytes that were meant for the peer's engine.
 */
export async function handOver<T>(
  streams: readonly Duplex[],
  setup: LinkSetup,
  use: (fds: number[]) => T | Promise<T>,
): Promise<T> {
  const fds: number[] = [];
  try {
    for (const stream of streams) fds.push(descriptorOf(stream));
    await setup.exchange(null);
    return await use(fds);
  } finally {
    for (const fd of fds) native().close(fd);
  }
}
