import { closeSync } from 'node:fs';
import { descriptors, FarbufError } from '../../core/index.js';
import { PROTOCOL_VERSION } from './wire.js';

/**
 * The Unix socket by which a client connected. It carries only file descriptors, in batches. Each batch is announced by
 * a request on another socket, so neither side ever has to block on the descriptor socket.
 */
export class DescriptorSocket {
  private received: number[] = [];
  private offered: readonly number[] = [];
  private offeredRegion?: number;
  private readonly lanesInFlight: number[] = [];

  constructor(private readonly socket: number) {}

  /** Makes a socket pair, sends one end to the client, and returns the other end. */
  openLane(): number {
    const [ours, theirs] = descriptors().socketPair();
    this.lanesInFlight.push(theirs);
    try {
      descriptors().sendDescriptor(this.socket, PROTOCOL_VERSION, theirs);
      return ours;
    } catch (error) {
      closeSync(ours);
      throw error;
    }
  }

  /**
   * Closes our copies of the sockets that `openLane` sent. Call it only once the client has received them, since macOS
   * may shut down a socket whose last reference is in an unread message.
   */
  letGoOfLanes(): void {
    closeAll(this.lanesInFlight.splice(0));
  }

  /**
   * Receives `count` descriptors and stores them from index `start` on. If more than `count` arrive, the oldest are
   * left over from an interrupted request, and are closed.
   */
  receive(start: number, count: number): void {
    closeAll(this.received.splice(start));
    try {
      for (let fd; (fd = descriptors().receiveDescriptor(this.socket)) !== undefined;) this.received.push(fd);
    } catch (error) {
      closeAll(this.take());
      throw error;
    }
    const surplus = this.received.length - start - count;
    if (!(surplus >= 0)) throw new FarbufError('PROTOCOL', 'fewer descriptors arrived than were announced');
    closeAll(this.received.splice(start, surplus));
  }

  /** Removes and returns the received descriptors. The caller must close them. */
  take(): number[] {
    return this.received.splice(0);
  }

  /** Stores duplicates of `fds`, which `send` later passes to the client. Closes the duplicates stored before. */
  offer(fds: readonly number[], region?: number): void {
    this.offeredRegion = region;
    closeAll(this.offered);
    const copies: number[] = [];
    this.offered = copies;
    for (const fd of fds) copies.push(descriptors().duplicate(fd));
  }

  /** Call this when a region is freed. It closes any file descriptors that `offer` still holds for that region. */
  withdraw(region: number): void {
    if (this.offeredRegion === region) this.offer([]);
  }

  send(start: number, count: number): void {
    for (const fd of this.offered.slice(start, start + count))
      descriptors().sendDescriptor(this.socket, PROTOCOL_VERSION, fd);
    if (start + count >= this.offered.length) this.offer([]);
  }

  close(): void {
    this.offer([]);
    this.letGoOfLanes();
    closeAll([...this.take(), this.socket]);
  }
}

export function closeAll(fds: readonly number[]): void {
  for (const fd of fds) closeSync(fd);
}
