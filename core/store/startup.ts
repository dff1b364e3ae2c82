import type { Logger } from '../contracts/plugin.js';
import { FarbufError } from '../errors.js';
import type { Memories } from '../memory/memories.js';
import type { Store } from './store.js';

/** For a node that serves: refuses a default kind of memory that is a mistake, and warns of what peers cannot use. */
export function checkServedMemory(memories: Memories, kind: string, store: Store | undefined, log: Logger): void {
  try {
    memories.get(kind);
  } catch (error) {
    const { reason, fix, message } = error as FarbufError;
    // Any other missing kind may be that of a plugin which is unavailable today.
    if (kind === 'disk' || memories.misspelt(kind))
      throw new FarbufError('CONFIG', `the setting "memory" is wrong: ${reason}`, { fix });
    log.warn(`the setting "memory" cannot be used: ${message}`);
  }
  try {
    store?.memory.checkWritable();
  } catch (error) {
    log.warn(`peers can read files here but not store them, since ${(error as FarbufError).reason}`);
  }
}
