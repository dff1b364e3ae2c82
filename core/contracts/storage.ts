import type { Allocation } from './memory-provider.js';
import type { Json } from './plugin.js';

type Awaitable<T> = T | Promise<T>;

export interface StorageEntry {
  readonly name: string;
  readonly size: number;
  /** Peers may write, replace and remove only what a peer created. */
  readonly fromPeer: boolean;
  /** Why it cannot be shared, such as "is not a plain file". */
  readonly unreadable?: string;
}

export interface StoredObject<A extends Allocation = Allocation> extends StorageEntry {
  readonly unreadable?: undefined;
  /** Freeing it leaves the object in place. */
  readonly allocation: A;
  readonly meta?: Json;
}

/**
 * Names that outlive the node, such as a folder's files or a bucket's objects. A peer creates one by allocating memory
 * of `kind`, writing to it and committing it. The core makes one call at a time for each name, apart from `list`.
 */
export interface Storage<A extends Allocation = Allocation> {
  /** A kind of memory that the same plugin provides. `limits.memory` does not apply to it. */
  readonly kind: string;
  /** Every name that begins with `prefix`, including those that cannot be read. */
  list(prefix: string): Awaitable<StorageEntry[]>;
  /** Undefined if nothing has the name. */
  open(name: string): Awaitable<StoredObject<A> | { readonly unreadable: string } | undefined>;
  /** Whether the name still holds this allocation's bytes. Other programs may change a storage at any time. */
  isCurrent(name: string, allocation: A): Awaitable<boolean>;
  /** Throws unless peers can store something here, and under `name` if that is given. */
  checkWritable?(name?: string): Awaitable<void>;
  /** The slow part of a commit, during which the name can still be looked up. `size` may be 0; an allocation never is. */
  flush?(allocation: A, size: number): Awaitable<void>;
  /** Replaces what the name holds, atomically and durably. From then on, freeing the allocation leaves the object. */
  commit(name: string, allocation: A, details: { readonly size: number; readonly meta?: Json }): Awaitable<void>;
  remove(name: string): Awaitable<void>;
}
