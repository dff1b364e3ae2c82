import type { Logger } from '../contracts/plugin.js';
import type { Storage } from '../contracts/storage.js';
import { FarbufError, messageOf } from '../errors.js';
import type { Memories } from './memories.js';

/**
 * Checks the `memory` setting when a node starts with `serve`. Throws if that kind of memory is misspelt or not
 * configured. If the kind is unavailable or a storage is not writable, it only logs a warning.
 */
export async function checkServedMemory(
  memories: Memories,
  kind: string,
  storages: readonly Storage[],
  log: Logger,
): Promise<void> {
  try {
    memories.get(kind);
  } catch (error) {
    const { reason, fix, message } = error as FarbufError;
    if (memories.isMistake(kind)) throw new FarbufError('CONFIG', `the setting "memory" is wrong: ${reason}`, { fix });
    log.warn(`the setting "memory" cannot be used: ${message}`);
  }
  for (const storage of storages) {
    try {
      await storage.checkWritable?.();
    } catch (error) {
      log.warn(`peers can read files here but not store them, since ${messageOf(error)}`);
    }
  }
}
