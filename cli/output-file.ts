import { access, constants, realpath, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { FarbufError, partialFiles } from '../index.js';
import { UsageError } from './command.js';

/** Checks the place now, so that a mistake costs no measuring. The file appears only when it is complete. */
export async function writerTo(name: string): Promise<(text: string) => Promise<void>> {
  const file = await realpath(name).catch(() => name);
  const partial = join(dirname(file), partialFiles.newName());
  try {
    if (!name || (await stat(file).catch(() => undefined))?.isFile() === false) throw new Error('it is not a file');
    await access(`${dirname(file)}/`, constants.W_OK);
  } catch (error) {
    throw new UsageError(`cannot save to ${name}: ${(error as Error).message}`);
  }
  return async (text) => {
    try {
      await partialFiles.removeAbandoned(dirname(file));
      await writeFile(partial, text, { flush: true });
      await rename(partial, file);
    } catch (error) {
      await rm(partial, { force: true });
      throw new FarbufError('IO', `cannot save to ${name}: ${(error as Error).message}`);
    }
  };
}
