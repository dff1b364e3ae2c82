import { access, constants, realpath, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { FarbufError, partialFiles, UsageError } from '../index.js';

/** Returns a function that writes a file atomically. The path is checked now, to fail before any long work starts. */
export async function writerTo(name: string): Promise<(text: string) => Promise<void>> {
  const file = await realpath(name).catch(() => name);
  try {
    if (!name || (await stat(file).catch(() => undefined))?.isFile() === false) throw new Error('it is not a file');
    await access(`${dirname(file)}/`, constants.W_OK);
  } catch (error) {
    throw new UsageError(`cannot save to ${name}: ${(error as Error).message}`);
  }
  return async (text) => {
    try {
      await partialFiles.removeAbandoned(dirname(file));
      const { handle, commit, close } = await partialFiles.create(file);
      await handle
        .writeFile(text)
        .then(() => commit())
        .finally(close);
    } catch (error) {
      throw new FarbufError('IO', `cannot save to ${name}: ${(error as Error).message}`);
    }
  };
}

export async function saverTo(name: string): Promise<(report: object) => Promise<void>> {
  const write = await writerTo(name);
  return (report) => write(`${JSON.stringify(report, null, 2)}\n`);
}
