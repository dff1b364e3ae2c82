// A Site gives a sync access to a folder, which is either local (local-site.ts) or held by a node (node-site.ts).
import type { Attributes, Json, Region } from '../../core/index.js';
import type { Entry, FolderEntry, Wanted } from './calls.js';
import type { Content } from './content.js';

/** A file as it was when its folder was listed. Reading it fails if it has changed since. */
export interface Held {
  readonly entry: Entry;
  /** An opaque value that changes whenever the file is replaced or, on disk, modified. */
  readonly version: string;
  readonly content?: Content;
  readonly meta?: Json;
  /** Set only for a file on disk. Only such files have their digests cached. */
  readonly ctimeMs?: number;
}

export interface Contents {
  readonly files: Map<string, Held>;
  readonly folders: Map<string, FolderEntry>;
}

/** A file's next version, which no reader sees yet. */
export interface Staged extends Content {
  /** The path of the partial file that holds these contents. Set only for a file on disk. */
  readonly path?: string;
  write(bytes: Uint8Array, position: number): Promise<void>;
  /** Returns the contents as a region, which peers may write until `finish`. Local folders lack this method. */
  region?(): Promise<Region>;
  /** Completes the file after the last write, and sets its mode and time. */
  finish(attributes: Attributes): Promise<void>;
  /** Abandons the file. With `resumable` it is kept, so that a later sync can continue it. */
  drop(resumable: boolean): Promise<void>;
}

export interface Change {
  readonly put: readonly (Wanted & { staged: Staged; meta?: Json })[];
  readonly touch: readonly (Attributes & { name: string })[];
  readonly folders: readonly (Attributes & { name: string })[];
  readonly remove: readonly string[];
  /** For `--in-place`: the files whose old versions are freed now, before the new ones arrive. */
  readonly giveUp: readonly Wanted[];
  readonly removeFolders: readonly string[];
  /** The marker files (see UPDATE_MARKER) to create while files on disk change. All are removed afterwards. */
  readonly markers: readonly string[];
}

export interface Site {
  /** The path of the digest cache, if this folder has one. */
  readonly digestFile?: string;
  /** Returns a file's name as error messages should show it. */
  label(name: string): string;
  /** Lists the folder. On a node it waits for any commit in progress. */
  list(): Promise<Contents>;
  /** Runs `work` while no other sync can commit. `work` gets a function that lists the folder under that lock. */
  exclusively(work: (list: () => Promise<Contents>) => Promise<void>): Promise<void>;
  /** Throws if it will be impossible to create any of `files` or `folders`. Names in `removed` count as deleted. */
  check(files: readonly Wanted[], folders: readonly string[], removed: ReadonlySet<string>): void;
  room(memory: string | undefined): Promise<number>;
  /** Returns the partial files that interrupted syncs left for `files`. May delete other partial files to make room. */
  resume(files: readonly Wanted[]): Promise<Map<string, Staged>>;
  /** Creates a file's new version: filled with `bytes` for a small file, and empty for a large one. */
  stage(file: Wanted, bytes?: Uint8Array): Promise<Staged>;
  change(change: Change, before: Contents): Promise<void>;
}
