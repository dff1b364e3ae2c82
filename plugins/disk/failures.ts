import { asFarbufError, errnoOf, FarbufError } from '../../plugin.js';

/** Rethrows a failed file operation in the store as a FarbufError, with advice if the disk or the quota is full. */
export function failInStore(error: unknown): never {
  const code = errnoOf(error);
  if (code !== 'ENOSPC' && code !== 'EDQUOT') throw asFarbufError(error, 'IO');
  const why = code === 'ENOSPC' ? 'its disk is full' : 'its disk quota is used up';
  const fix = 'Free some there, as with "farbuf rm"';
  throw new FarbufError('IO', `the store has no space left: ${why}`, { fix, cause: error });
}

export function onDisk<T>(work: () => T): T {
  try {
    return work();
  } catch (error) {
    failInStore(error);
  }
}
