import { mkdirSync, rmSync, statfsSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import {
  checkWritable,
  FarbufError,
  formatSize,
  partialFiles,
  type Extents,
  type MemoryKind,
  type MemoryProvider,
} from '../../plugin.js';
import { DiskFile } from './disk-file.js';
import { failInStore } from './failures.js';

const STAT_BLOCK = 512;
const TIDY_EVERY_MS = 3600_000;

/** Provides `disk` memory. Each allocation is a partial file. `free` deletes the file unless `keep` was called. */
export class DiskMemory implements MemoryProvider<DiskFile> {
  readonly name = 'store';
  readonly kind: MemoryKind;
  private readonly tidier: NodeJS.Timeout;
  private readonly partial = new Set<DiskFile>();

  constructor(
    private readonly root: string,
    private readonly partials: string,
    removeOrphans: () => Promise<void>,
  ) {
    const { blocks, bsize } = statfsSync(root);
    this.kind = { name: 'disk', capacity: blocks * bsize, cpu: false, pcieLegs: null };
    // Periodically delete the temporary files that killed nodes left, and the metadata records of deleted files.
    this.tidier = setInterval(() => this.removeAbandoned().then(removeOrphans), TIDY_EVERY_MS).unref();
    void removeOrphans();
  }

  close(): void {
    clearInterval(this.tidier);
  }

  removeAbandoned(): Promise<void> {
    return partialFiles.removeAbandoned(this.partials, { keepResumable: true });
  }

  kinds(): MemoryKind[] {
    return [this.kind];
  }

  checkWritable(): void {
    for (const folder of [this.root, this.partials]) checkWritable(folder, `the store ${this.root}`);
  }

  /** Returns the free disk space, minus the space that uncommitted allocations (sparse files) will still take. */
  available(): number {
    const { bavail, bsize } = statfsSync(this.root);
    let promised = 0;
    for (const { stats } of this.partial) promised += Math.max(stats.size - stats.blocks * STAT_BLOCK, 0);
    return Math.max(bavail * bsize - promised, 0);
  }

  async allocate(_kind: string, size: number): Promise<DiskFile> {
    let file: DiskFile | undefined;
    try {
      this.checkWritable();
      const available = this.available();
      if (size > available)
        throw new FarbufError(
          'OUT_OF_MEMORY',
          `${formatSize(size)} of disk is needed and ${formatSize(available)} is free`,
        );
      mkdirSync(this.partials, { recursive: true });
      const path = join(this.partials, partialFiles.newName());
      writeFileSync(path, '', { flag: 'wx' });
      const made = (file = new DiskFile(path, statSync(path), 'r+'));
      this.partial.add(made);
      made.beforeClose = () => {
        this.partial.delete(made);
        rmSync(path, { force: true });
      };
      await made.resize(size);
      made.staysOpen = true;
      return made;
    } catch (error) {
      await file?.free();
      failInStore(error);
    }
  }

  /** Makes `free` leave the file on disk. Called once a commit has renamed the file to its final name. */
  keep(file: DiskFile): void {
    this.partial.delete(file);
    file.beforeClose = undefined;
    file.closeUntilNeeded();
  }

  read(file: DiskFile, extents: Extents, host: Uint8Array): Promise<void> {
    return file.read(extents, host);
  }

  write(file: DiskFile, extents: Extents, host: Uint8Array): Promise<void> {
    return file.write(extents, host);
  }
}
