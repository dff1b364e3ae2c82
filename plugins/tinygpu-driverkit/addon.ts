import { loadAddon } from '../../plugin.js';

export const NO_DESCRIPTOR = -1;

export interface Received {
  readonly bytes: Buffer;
  /** A descriptor that came with the bytes. The caller must close it. */
  readonly fd: number;
}

/** The functions of native/bindings/tinygpu/addon.cc. */
interface Addon {
  tryLock(path: string): number;
  tryConnect(path: string): number;
  /** Sends each buffer in a separate write, then reads. Resolves with undefined after `timeout` ms without progress. */
  exchange(socket: number, writes: readonly Uint8Array[], read: number, timeout: number): Promise<Received | undefined>;
  sendDescriptor(socket: number, fd: number): void;
  socketPair(): [number, number];
  close(fd: number): void;
  addressOf(bytes: Uint8Array): bigint;
  bufferOver(address: bigint, size: number): ArrayBuffer;
}

export const addon = () => loadAddon<Addon>('tinygpu');
