// A file, device or standard output that a copy writes.
import { lstat, open, realpath, stat, unlink, type FileHandle } from 'node:fs/promises';
import { partialFiles } from '../../core/index.js';
import { onFile } from './file-errors.js';

export interface OutputFile {
  /** Set for a stream, whose chunks must be written one at a time and in order. */
  readonly ordered: boolean;
  write(bytes: Uint8Array, position: number): Promise<void>;
  commit(): Promise<void>;
  /** Closes the output. A partial file that was not committed is deleted. */
  close(): Promise<void>;
}

export interface OutputOptions {
  /** Remove the old file first. */
  readonly inPlace?: boolean;
  /**
   * Whether to write through an existing symbolic link or to an existing device, instead of replacing it with a file.
   * Use this for a path that the user typed.
   */
  readonly follow?: boolean;
}

export function openOutput(path: string, { inPlace, follow = true }: OutputOptions): Promise<OutputFile> {
  return onFile('write', path, async () => {
    if (path === '-') return standardOutput();
    const found = await (follow ? stat : lstat)(path).catch(() => undefined);
    const existing = found?.isFile() ? found : undefined;
    if (found && !existing && follow) {
      const device = await open(path, 'w');
      return {
        ordered: true,
        write: (bytes) => writeAll(path, device, bytes, null),
        commit: async () => {},
        close: () => device.close(),
      };
    }
    const final = existing ? await realpath(path) : path;
    if (existing && inPlace) await unlink(final);
    const { handle, commit, close } = await partialFiles.create(final, existing ? 0o600 : 0o666);
    return {
      ordered: false,
      write: (bytes, position) => writeAll(path, handle, bytes, position),
      commit: () =>
        onFile('write', path, async () => {
          if (existing) await handle.chmod(existing.mode & 0o777);
          await commit();
        }),
      close,
    };
  });
}

function writeAll(path: string, file: FileHandle, bytes: Uint8Array, position: number | null): Promise<void> {
  return onFile('write', path, async () => {
    for (let done = 0; done < bytes.length;) {
      done += (await file.write(bytes, done, bytes.length - done, position === null ? null : position + done))
        .bytesWritten;
    }
  });
}

function standardOutput(): OutputFile {
  const write = (bytes: Uint8Array) =>
    new Promise<void>((resolve, reject) => process.stdout.write(bytes, (error) => (error ? reject(error) : resolve())));
  return {
    ordered: true,
    write: (bytes) => onFile('write', '-', () => write(bytes)),
    commit: async () => {},
    close: async () => {},
  };
}
