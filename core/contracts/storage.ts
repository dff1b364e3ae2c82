import type { Stats } from 'node:fs';
import type { Allocation } from './memory-provider.js';
import type { Json } from './plugin.js';

type Awaitable<T> = T | Promise<T>;

export interface StorageEntry {
  readonly name: string;
  readonly size: number;
  /** Whether a peer created the object. Peers may write, replace and remove only such objects. */
  readonly fromPeer: boolean;
  /** Why the object cannot be shared, such as "is not a plain file". */
  readonly unreadable?: string;
  /** `stats` and `meta` are set only by `PlainFiles.scan`. */
  readonly stats?: Stats;
  readonly meta?: Json;
}

export interface StoredObject<A extends Allocation = Allocation> extends StorageEntry {
  readonly unreadable?: undefined;
  /** The object's bytes. Freeing this allocation does not delete the object. */
  readonly allocation: A;
}

/**
 * Named objects that outlive the node, such as a folder's files. A peer creates an object by allocating memory of
 * `kind`, writing to it and committing it. The core serialises the calls for each name, apart from `list`.
 */
export interface Storage<A extends Allocation = Allocation> {
  /** The kind of memory that holds the objects. The same plugin must provide it. `limits.memory` does not apply. */
  readonly kind: string;
  /** Lists every object whose name begins with `prefix`, including unreadable objects. */
  list(prefix: string): Awaitable<StorageEntry[]>;
  /** Opens the object with this name. Returns undefined if there is none. */
  open(name: string): Awaitable<StoredObject<A> | { readonly unreadable: string } | undefined>;
  /** Whether `name` still refers to this allocation's object. Other programs may change a storage at any time. */
  isCurrent(name: string, allocation: A): Awaitable<boolean>;
  /** Throws if peers cannot store objects here or, when `name` is given, cannot store one under that name. */
  checkWritable?(name?: string): Awaitable<void>;
  /**
   * Does the slow part of a commit in advance, such as writing to disk, without blocking look-ups of the name. `size`
   * is the object's size, which may be 0 although the allocation has at least one byte.
   */
  flush?(allocation: A, size: number): Awaitable<void>;
  /** Stores the allocation as `name`, atomically and durably, replacing any old object. The data survives `free`. */
  commit(name: string, allocation: A, details: { readonly size: number; readonly meta?: Json }): Awaitable<void>;
  remove(name: string): Awaitable<void>;
  /** Set if the objects are local files. Otherwise, a folder is copied to this storage one file at a time. */
  readonly plainFiles?: PlainFiles<A>;
}

/** The metadata of a file or folder that a sync preserves. */
export interface Attributes {
  /** The nine permission bits. */
  readonly mode?: number;
  readonly mtimeMs?: number;
}

/** A batch of changes to the files below one root folder. All names are relative to that root. */
export interface FileChanges {
  /** Files to create or replace. Each `partial` is a complete, flushed temporary file to rename to `name`. */
  readonly put: readonly { name: string; partial: string; size: number; meta?: Json }[];
  /** Files that keep their content and `meta`, and get new attributes. */
  readonly touch: readonly (Attributes & { name: string; meta?: Json })[];
  readonly remove: readonly string[];
  /** Folders that must exist afterwards. */
  readonly folders: readonly (Attributes & { name: string })[];
  /** Folders to remove. A folder that is not empty is kept. */
  readonly removeFolders: readonly string[];
  /** Empty files to create before the changes and remove afterwards. They show that an update is in progress. */
  readonly markers: readonly string[];
}

/** Gives a folder sync direct access to a storage's files, and lets it replace many files in one step. */
export interface PlainFiles<A extends Allocation = Allocation> {
  /** The object `NAME` is the file `root/NAME`. */
  readonly root: string;
  /** `partials` is the folder for files that are still being written, and `digests` is for cached checksums. */
  readonly partials: string;
  readonly digests: string;
  /** Like `Storage.list`, but returns the folders too. */
  scan(prefix: string): Promise<{ files: StorageEntry[]; folders: StorageEntry[] }>;
  /** Throws if the name is reserved for the storage's own use. */
  checkName(name: string): void;
  /** Opens a file in `partials` as an allocation. Freeing the allocation leaves the file in place. */
  openPartial(path: string): A;
  /**
   * Applies all of the changes or none, even if the node is killed. An I/O error can still leave them half done, in
   * which case the `markers` files remain. No look-up runs during the call.
   */
  change(changes: FileChanges): Promise<void>;
}
