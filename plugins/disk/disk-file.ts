import * as fs from 'node:fs';
import { promisify } from 'node:util';
import { FarbufError, type Allocation, type Extents } from '../../plugin.js';
import { failInStore } from './failures.js';

const [read, write] = [promisify(fs.read), promisify(fs.write)];
const [fsync, ftruncate] = [promisify(fs.fsync), promisify(fs.ftruncate)];

/** Writes are split at this size. Linux caches longer ones in huge pages, which are slow to fault in on a VM. */
const LONGEST_WRITE = 1 << 20;

/** A file's size and modification time, used to detect that its content has changed. */
export interface Stamp {
  readonly size: number;
  readonly mtimeMs: number;
}

export const sameStamp = (a: Stamp, b: Stamp) => a.size === b.size && a.mtimeMs === b.mtimeMs;

/** A file used as memory. It detects changes made by others, and keeps a descriptor open only while it is in use. */
export class DiskFile implements Allocation {
  beforeWrite?: () => void;
  beforeClose?: () => void;
  /** Keep the descriptor open between uses, so that the fsync in `finish` reports any write that failed on the disk. */
  staysOpen = false;
  private descriptor?: number;
  private writes = 0;
  private readonly busy = new Set<Promise<unknown>>();

  constructor(
    public path: string,
    /** The file's stats as of this object's last write. */
    public stats: fs.Stats,
    private readonly flags: 'r' | 'r+',
  ) {}

  /** Whether `now`, a fresh `stat` result, shows the same inode, with no changes other than this object's writes. */
  is(now: fs.Stats | undefined): boolean {
    return now?.ino === this.stats.ino && now.dev === this.stats.dev && (this.writes > 0 || sameStamp(now, this.stats));
  }

  read(extents: Extents, host: Uint8Array): Promise<void> {
    return this.using(async (descriptor) => {
      await each(extents, async (at, length, offset) => (await read(descriptor, host, at, length, offset)).bytesRead);
      if (!this.is(fs.fstatSync(descriptor))) throw changed();
    });
  }

  write(extents: Extents, host: Uint8Array): Promise<void> {
    return this.changing((descriptor) =>
      each(
        extents,
        async (at, length, offset) =>
          (await write(descriptor, host, at, Math.min(length, LONGEST_WRITE), offset)).bytesWritten,
      ),
    );
  }

  resize(size: number): Promise<void> {
    return this.changing((descriptor) => ftruncate(descriptor, size));
  }

  /** Sets the file's final size and flushes it to disk. */
  finish(size: number): Promise<void> {
    return this.using((descriptor) => this.resize(size).then(() => fsync(descriptor)));
  }

  async free(): Promise<void> {
    // Wait for all pending operations before closing, since the system reuses a closed descriptor's number at once.
    while (this.busy.size > 0) await Promise.allSettled(this.busy);
    try {
      this.beforeClose?.();
    } finally {
      this.closeUntilNeeded();
    }
  }

  /** Closes the descriptor, now or when the work in progress ends. */
  closeUntilNeeded(): void {
    this.staysOpen = false;
    const { descriptor } = this;
    if (descriptor === undefined || this.busy.size > 0) return;
    this.descriptor = undefined;
    fs.closeSync(descriptor);
  }

  private changing(work: (descriptor: number) => Promise<void>): Promise<void> {
    return this.using(async (descriptor) => {
      this.beforeWrite?.();
      this.writes++;
      await work(descriptor).finally(() => {
        this.stats = fs.fstatSync(descriptor);
        this.writes--;
      });
    });
  }

  private using(work: (descriptor: number) => Promise<void>): Promise<void> {
    const start = async () => {
      if (!this.is(fs.statSync(this.path, { throwIfNoEntry: false }))) throw changed();
      await work((this.descriptor ??= fs.openSync(this.path, this.flags)));
    };
    const working: Promise<void> = start()
      .finally(() => {
        this.busy.delete(working);
        if (!this.staysOpen) this.closeUntilNeeded();
      })
      .catch(failInStore);
    this.busy.add(working);
    return working;
  }
}

async function each(
  extents: Extents,
  step: (at: number, length: number, offset: number) => Promise<number>,
): Promise<void> {
  for (let index = 0, at = 0; index < extents.length; index += 2) {
    const [offset, length] = [extents[index] as number, extents[index + 1] as number];
    for (let done = 0; done < length;) {
      const moved = await step(at + done, length - done, offset + done);
      if (moved === 0) throw changed();
      done += moved;
    }
    at += length;
  }
}

function changed(): FarbufError {
  return new FarbufError('STALE', 'the name was replaced, or another program changed the stored file');
}
