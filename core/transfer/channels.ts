import type { Channel } from '../contracts/gpu-driver.js';
import { Cancellation, type StopOptions } from '../cancellation.js';
import { FarbufError } from '../errors.js';
import { inject, perNode } from '../injection.js';
import { Memories } from '../memory/memories.js';
import { View } from '../memory/view.js';
import { checkDestinations } from './checks.js';
import { Mover } from './mover.js';
import type { Path } from './receipt.js';

const isWhole = (view: View) => view instanceof View && view.pieces === 1;

/** Implements `node.channel()`, with which a user's GPU kernels write to a peer. */
@perNode()
export class Channels {
  constructor(
    @inject(Mover) private readonly mover: Mover,
    @inject(Memories) private readonly memories: Memories,
  ) {}

  async lend(from: View, to: View, launch: (channel: Channel) => unknown, options: StopOptions): Promise<Path> {
    if (!isWhole(from) || !isWhole(to) || !('local' in from.place) || 'local' in to.place) {
      throw new FarbufError(
        'INVALID',
        'a channel leads from a local view to a remote one, each contiguous and not empty',
      );
    }
    if (typeof launch !== 'function') throw new FarbufError('INVALID', 'launch must be a function');
    this.memories.checkOwn(from.place.local);
    checkDestinations([to]);

    // If `launch` throws, rethrow only after its kernels have finished. The error must not count as a link failure.
    const thrown: unknown[] = [];
    const guarded = (channel: Channel) => {
      try {
        launch(channel);
      } catch (error) {
        thrown.push(error);
      }
    };
    const path = await Cancellation.during(options, (cancellation) => this.mover.lend(from, to, guarded, cancellation));
    if (thrown.length > 0) throw thrown[0];
    return path;
  }
}
