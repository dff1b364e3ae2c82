import {
  FarbufError,
  untilDrained,
  type GpuEvent,
  type KeyTable,
  type Move,
  type PostedQueue,
  type RdmaDomain,
  type RdmaPath,
} from '../../../plugin.js';
import type { CudaDevice } from '../addon.js';
import { withChannel } from '../channels.js';
import type { Options } from '../options.js';
import { addon, DOORBELLS, type NativeQueue } from './addon.js';

const PROGRESS_MS = 50;

const cancelled = () => new FarbufError('ABORTED', 'the copy was cancelled', { fenced: true });
const closed = () => new FarbufError('PEER_LOST', 'the link was closed');

export interface PostingGpu {
  readonly device: CudaDevice;
  /** Returns an event that completes after all kernels launched so far. */
  event(): GpuEvent;
}

/** A queue pair in GPU memory. Copies use it one at a time, while users' kernels may post on it concurrently. */
export class GpuQueue implements PostedQueue {
  readonly number: number;
  readonly usesProxy: boolean;
  readonly #handle: NativeQueue['handle'];
  readonly #kernels = new Set<Promise<unknown>>();
  #lastTurn: Promise<unknown> = Promise.resolve();
  #turnsTaken = 0;
  #label = '';
  #closing?: Promise<void>;

  static async open(gpu: PostingGpu, domain: RdmaDomain, options: Options): Promise<GpuQueue> {
    const settings = {
      ...options,
      domain: domain.address,
      sink: domain.sink,
      doorbell: DOORBELLS.indexOf(options.doorbell),
    };
    return new GpuQueue(await addon().openQueue(gpu.device.ordinal, settings), gpu, domain);
  }

  private constructor(
    native: NativeQueue,
    private readonly gpu: PostingGpu,
    /** Never read. Holding it keeps the NIC's protection domain alive. */
    readonly domain: RdmaDomain,
  ) {
    ({ handle: this.#handle, number: this.number, usesProxy: this.usesProxy } = native);
  }

  connect(path: RdmaPath): Promise<void> {
    this.#label = path.label;
    return addon().connect(this.#handle, path);
  }

  async write(move: Move, local: KeyTable, remote: KeyTable): Promise<void> {
    if (move.signal.aborted) throw cancelled();
    if (move.launch && (local.length > 3 || remote.length > 3)) {
      throw new FarbufError('NO_PATH', 'a channel reaches one region at each end', {
        fix: 'Share a view of a single region',
      });
    }
    const watch = this.#watch(move);
    try {
      await (move.launch ? this.#runKernel(move, move.launch, local, remote) : this.#copy(move, local, remote));
    } catch (error) {
      const { code, reason } = error as FarbufError;
      if (code === 'ABORTED') throw cancelled();
      const blameless = this.#closing !== undefined;
      await this.close();
      throw new FarbufError(blameless ? 'PEER_LOST' : code, `${reason} (${this.#label})`, { cause: error });
    } finally {
      clearInterval(watch);
    }
  }

  close(): Promise<void> {
    return (this.#closing ??= (async () => {
      addon().stop(this.#handle);
      await Promise.allSettled([this.#lastTurn, ...this.#kernels]);
      await addon()
        .close(this.#handle)
        .catch((cause: FarbufError) => {
          throw new FarbufError('FENCE_FAILED', cause.reason, { cause, fenced: false });
        });
    })());
  }

  /**
   * Starts a timer that reports the move's progress. If the move launches a user's kernel, every tick reports progress,
   * since that kernel has its own timeout.
   */
  #watch(move: Move): NodeJS.Timeout {
    const measure = () => addon().completed(this.#handle) + this.#turnsTaken;
    let seen = measure();
    return setInterval(() => {
      const now = measure();
      if (move.launch || now !== seen) move.progress();
      seen = now;
    }, PROGRESS_MS);
  }

  #copy(move: Move, localKeys: KeyTable, remoteKeys: KeyTable): Promise<void> {
    const { signal } = move;
    return new Promise((resolve, reject) => {
      // A copy that is still queued has sent nothing, so it can be rejected at once.
      const leave = () => reject(cancelled());
      signal.addEventListener('abort', leave);
      this.#inTurn(() => {
        signal.removeEventListener('abort', leave);
        if (signal.aborted) throw cancelled();
        const { local, remote } = move.runs();
        const posting = addon().post(this.#handle, local, localKeys, remote, remoteKeys);
        return this.#stoppable(signal, posting, () => addon().cancel(this.#handle));
      }).then(resolve, reject);
    });
  }

  async #runKernel(move: Move, launch: NonNullable<Move['launch']>, localKeys: KeyTable, remoteKeys: KeyTable) {
    if (this.#closing) throw closed();
    const [local, remote] = [windowOf(localKeys, move.local), windowOf(remoteKeys, move.remote)];
    const bytes = addon().openChannel(this.#handle, local, remote);
    const finished = (async () => {
      try {
        withChannel(this.gpu.device, bytes, launch);
        await this.gpu.event().wait();
      } finally {
        addon().closeChannel(this.#handle);
      }
    })();
    this.#kernels.add(finished);
    const landed = finished
      .finally(() => this.#kernels.delete(finished))
      .then(() => this.#inTurn(() => addon().drain(this.#handle, remote)));
    await this.#stoppable(move.signal, landed);
  }

  #inTurn(work: () => Promise<void>): Promise<void> {
    const turn = this.#lastTurn.then(() => {
      if (this.#closing) throw closed();
      this.#turnsTaken++;
      return work();
    });
    this.#lastTurn = turn.catch(() => {});
    return turn;
  }

  #stoppable(signal: AbortSignal, work: Promise<void>, cancel?: () => void): Promise<void> {
    return untilDrained(signal, work, { cancel, sever: () => addon().stop(this.#handle) });
  }
}

/** Takes a key table with one entry, and returns one that covers only `length` bytes from `offset`. */
function windowOf([address = 0n, , key = 0n]: KeyTable, [offset = 0, length = 0]: Float64Array): KeyTable {
  return BigUint64Array.of(address + BigInt(offset), BigInt(length), key);
}
