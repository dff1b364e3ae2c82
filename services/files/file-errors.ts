import { FarbufError, hasCode } from '../../core/index.js';

const CAUSES: Record<string, string> = {
  EACCES: 'permission denied',
  EDQUOT: 'the disk quota is used up',
  EFBIG: 'the file would be too large',
  ENOENT: 'no such file or folder',
  ENOSPC: 'the disk is full',
  EPIPE: 'the reader has gone',
  EROFS: 'the file system is read-only',
};

export function causeOf(error: unknown): string {
  const { code = '', message } = error as NodeJS.ErrnoException;
  return CAUSES[code] ?? message;
}

/** Runs `work`, and turns a system error into a FarbufError that reads "cannot DOING PATH: cause". */
export async function onFile<T>(doing: string, path: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof FarbufError) throw error;
    const { code } = error as NodeJS.ErrnoException;
    const what = path === '-' ? `standard ${doing === 'read' ? 'input' : 'output'}` : path;
    throw new FarbufError(code === 'ENOENT' ? 'NOT_FOUND' : 'IO', `cannot ${doing} ${what}: ${causeOf(error)}`, {
      cause: error,
    });
  }
}

export function ignoreNotFound(error: unknown): void {
  if (!hasCode(error, 'NOT_FOUND')) throw error;
}

export const changedMeanwhile = (file: string) =>
  new FarbufError('STALE', `${file} was changed during this copy`, { fix: 'Copy it again' });

export const notReplaceable = (file: string, fix: string) =>
  new FarbufError('EXISTS', `${file} is that node's own, and peers may replace only what peers created`, { fix });
