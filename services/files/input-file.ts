// A file, pipe or standard input that a copy reads.
import { randomBytes } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { open, stat, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { addAbortSignal } from 'node:stream';
import { FarbufError, ignore } from '../../core/index.js';
import { onFile } from './file-errors.js';

export interface InputFile {
  readonly size: number;
  read(into: Uint8Array, position: number): Promise<void>;
  /** Fails if the file changed while it was being read. */
  checkUnchanged(): Promise<void>;
  /** Closes the file until the next read. */
  suspend(): Promise<void>;
  close(): Promise<void>;
}

export function openInput(path: string, signal: AbortSignal): Promise<InputFile> {
  return onFile('read', path, async () => {
    const info = path === '-' ? undefined : await stat(path);
    if (info?.isDirectory()) throw new FarbufError('INVALID', `${path} is a folder`, { fix: 'Add -r' });
    // Files such as those under /proc report a size of 0, so a file of size 0 is read to its end, like a pipe.
    const spooled = !(info?.isFile() && info.size > 0);
    let opened: Promise<FileHandle> | undefined = spooled ? spool(path, signal) : open(path);
    const handle = () => (opened ??= open(path));
    const { size, mtimeMs, ino } = await (await opened).stat();
    const changed = () => new FarbufError('IO', `${path} changed while it was being read`);
    async function close() {
      const closing = opened;
      opened = undefined;
      await closing?.then((file) => file.close(), ignore);
    }
    return {
      size,
      read: (into, position) =>
        onFile('read', path, async () => {
          for (let done = 0; done < into.length;) {
            const { bytesRead } = await (await handle()).read(into, done, into.length - done, position + done);
            if (bytesRead === 0) throw changed();
            done += bytesRead;
          }
        }),
      checkUnchanged: () =>
        onFile('read', path, async () => {
          if (spooled) return;
          const now = await (await handle()).stat();
          if (now.size !== size || now.mtimeMs !== mtimeMs || now.ino !== ino) throw changed();
        }),
      // The temporary file that holds a pipe's data stays open, since it has no name and could not be reopened.
      suspend: async () => (spooled && size > 0 ? undefined : close()),
      close,
    };
  });
}

/** Copies a stream to an unnamed temporary file, since its size must be known before the destination is allocated. */
async function spool(path: string, signal: AbortSignal): Promise<FileHandle> {
  const name = join(tmpdir(), `farbuf-${randomBytes(8).toString('hex')}`);
  const inFolder = <T>(work: () => Promise<T>) =>
    onFile('write to the temporary folder', tmpdir(), work).catch(({ code, reason, cause }: FarbufError) => {
      throw new FarbufError(code, reason, { fix: 'Set TMPDIR to a folder with room for the whole input', cause });
    });
  const file = await inFolder(() => open(name, 'wx+', 0o600));
  try {
    await inFolder(() => unlink(name));
    for await (const bytes of addAbortSignal(signal, path === '-' ? process.stdin : createReadStream(path)))
      await inFolder(() => file.writeFile(bytes as Buffer));
    return file;
  } catch (error) {
    await file.close();
    throw error;
  }
}
