import { readdirSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';

/** Reads /sys and /proc below `root`. Its methods return undefined for a file that is absent or unreadable. */
export class Machine {
  constructor(private readonly root = '/') {}

  /** Takes `root` from the sysfs path that libibverbs reports for a device. This lets tests supply a fake sysfs. */
  static holding(deviceFolder = ''): Machine {
    return new Machine(/^(.*)\/sys\/class\/infiniband\/[^/]+$/.exec(deviceFolder)?.[1] || '/');
  }

  cpusOf(node: number): number[] {
    const runs = this.text(`/sys/devices/system/node/node${node}/cpulist`)?.match(/\d+(-\d+)?/g) ?? [];
    return runs.flatMap((run) => {
      const [first = 0, last = first] = run.split('-').map(Number);
      return Array.from({ length: last - first + 1 }, (_, step) => first + step);
    });
  }

  bytes(path: string): Buffer | undefined {
    return this.#attempt(path, (file) => readFileSync(file));
  }

  text(path: string): string | undefined {
    return this.bytes(path)?.toString().trim();
  }

  list(path: string): string[] | undefined {
    return this.#attempt(path, (folder) => readdirSync(folder).toSorted());
  }

  /** Resolves a symbolic link, relative to `root`. */
  resolve(path: string): string | undefined {
    return this.#attempt(path, (link) => join('/', realpathSync(link).slice(realpathSync(this.root).length)));
  }

  /** How much this process may pin, in bytes. */
  lockLimit(): number | undefined {
    const CAP_IPC_LOCK = 1n << 14n;
    const capabilities = /^CapEff:\s*([0-9a-f]+)$/m.exec(this.text('/proc/self/status') ?? '')?.[1] ?? '0';
    // A capability that is held only inside a user namespace does not lift the limit.
    const namespaced = !/^0\s+0\s+4294967295$/.test(this.text('/proc/self/uid_map') ?? '0 0 4294967295');
    if (BigInt(`0x${capabilities}`) & CAP_IPC_LOCK && !namespaced) return Infinity;
    const limit = /^Max locked memory\s+(\S+)/m.exec(this.text('/proc/self/limits') ?? '')?.[1];
    return limit === undefined ? undefined : limit === 'unlimited' ? Infinity : Number(limit);
  }

  #attempt<T>(path: string, read: (path: string) => T): T | undefined {
    try {
      return read(join(this.root, path));
    } catch {
      return undefined;
    }
  }
}

export function formatBytes(bytes: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${['bytes', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}
