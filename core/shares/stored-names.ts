import { STORAGE } from '../contracts/plugin.js';
import type { Storage, StorageEntry, StoredObject } from '../contracts/storage.js';
import { injectAll, perNode } from '../injection.js';
import { deferred, ignore } from '../waiting.js';

export type Found = { storage: Storage; object: StoredObject; unreadable?: undefined } | { unreadable: string };

/** Presents all of a node's storages as one set of names. If several storages have a name, the first storage wins. */
@perNode()
export class StoredNames {
  private readonly queues = new Map<string, Promise<void>>();
  private readonly steadyWork = new Set<Promise<unknown>>();
  private exclusiveWork?: Promise<void>;

  constructor(@injectAll(STORAGE.name, { isOptional: true }) readonly storages: Storage[]) {}

  /** Returns the storage whose objects are in this kind of memory, if there is one. */
  holding(kind: string): Storage | undefined {
    return this.storages.find((storage) => storage.kind === kind);
  }

  async open(name: string): Promise<Found | undefined> {
    for (const storage of this.storages) {
      const object = await storage.open(name);
      if (object) return object.unreadable === undefined ? { storage, object } : object;
    }
    return undefined;
  }

  /** Lists all storages' entries. The first storage's entries come last, so that they win in a map keyed by name. */
  async list(prefix: string): Promise<(StorageEntry & { readonly kind: string })[]> {
    const listing = this.storages.map(async (it) =>
      (await it.list(prefix)).map((entry) => ({ ...entry, kind: it.kind })),
    );
    return (await Promise.all(listing)).reverse().flat();
  }

  /** Runs `work` after all earlier work on this name, so that a look-up never sees a half-made change. */
  inTurn<T>(name: string, work: () => Promise<T>): Promise<T> {
    const result = (this.queues.get(name) ?? Promise.resolve()).then(() => this.steadily(work));
    const last: Promise<void> = result.then(ignore, ignore).then(() => {
      if (this.queues.get(name) === last) this.queues.delete(name);
    });
    this.queues.set(name, last);
    return result;
  }

  /** Runs `work` under a shared lock. `exclusively` takes the same lock exclusively. The lock is not re-entrant. */
  async steadily<T>(work: () => Promise<T>): Promise<T> {
    while (this.exclusiveWork) await this.exclusiveWork;
    const working = work();
    this.steadyWork.add(working);
    return working.finally(() => this.steadyWork.delete(working));
  }

  async exclusively<T>(work: () => Promise<T>): Promise<T> {
    while (this.exclusiveWork) await this.exclusiveWork;
    const done = deferred();
    this.exclusiveWork = done.promise;
    try {
      await Promise.allSettled(this.steadyWork);
      return await work();
    } finally {
      this.exclusiveWork = undefined;
      done.resolve();
    }
  }
}
