import type { Cancellation } from '../cancellation.js';
import { FarbufError, hasCode } from '../errors.js';
import { allSettledOrThrow, deferred, ignore } from '../waiting.js';

/** Stops one use of some memory, and resolves once that use can no longer touch the memory. */
export type Release = (reason: FarbufError) => Promise<void>;

/** Tracks and stops the uses of a region, share or link. It is for uses that the engine cannot fence, like kernels. */
export class ActiveUses {
  private readonly releases = new Set<Release>();
  private ended?: FarbufError;

  get live(): boolean {
    return !this.ended;
  }

  check(): void {
    if (this.ended) throw this.ended;
  }

  /** Registers a use, such as a running kernel. `release` must stop it. Returns a function that unregisters the use. */
  add(release: Release): () => void {
    this.check();
    this.releases.add(release);
    return () => this.releases.delete(release);
  }

  async releaseAll(reason: string): Promise<void> {
    const ended = (this.ended ??= new FarbufError('STALE', reason));
    await allSettledOrThrow([...this.releases].map((release) => release(ended)));
  }

  /**
   * Runs `work`, and registers it as a use with every tracker in `all`. If `work` fails with FENCE_FAILED, the uses
   * stay registered, so that the memory is never freed.
   */
  static async during<T>(all: ActiveUses[], cancellation: Cancellation, work: () => Promise<T>): Promise<T> {
    for (const uses of all) uses.check();
    const quiet = deferred();
    const drops = all.map((uses) =>
      uses.add((reason) => {
        cancellation.stop(reason);
        return quiet.promise;
      }),
    );
    void quiet.promise.then(() => drops.forEach((drop) => drop()), ignore);
    try {
      return await work();
    } catch (error) {
      if (hasCode(error, 'FENCE_FAILED')) quiet.reject(error);
      throw error;
    } finally {
      quiet.resolve();
    }
  }
}
