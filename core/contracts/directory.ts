/** One node's entry: its name in lower case, and its addresses as `host:port` in order of preference. */
export interface DirectoryEntry {
  readonly name: string;
  readonly addresses: readonly string[];
}

/**
 * A shared list of a cluster's nodes, kept in a server such as etcd or Consul. The core caches the list and reconnects
 * by itself, so a connection should never retry. If retrying cannot help, fail with the code CONFIG or DENIED.
 */
export interface Directory {
  /** The names of the directory's servers, which the core tries in turn. */
  readonly servers: readonly string[];
  /** How long a node's entry stays in the directory after the node dies. */
  readonly entryTtlMs: number;
  connect(server: string): DirectoryConnection | Promise<DirectoryConnection>;
}

export interface DirectoryWatcher {
  listed(entries: readonly DirectoryEntry[]): void;
  /** Reports a change to one entry. `addresses` is undefined if the entry was removed. */
  changed(name: string, addresses: readonly string[] | undefined): void;
}

export interface DirectoryConnection {
  /** Rejects when the watch or the claimed entry can no longer be relied on, and when the connection is closed. */
  readonly broken: Promise<never>;
  /** Resolves after calling `watcher.listed`, and from then on calls `watcher.changed` for every change. */
  watch(watcher: DirectoryWatcher): Promise<void>;
  get(name: string): Promise<readonly string[] | undefined>;
  /** Publishes an entry for as long as the connection lives. Returns false if another node has the name. */
  claim(entry: DirectoryEntry): Promise<boolean>;
  /** Removes the claimed entry now. */
  release(): Promise<void>;
  close(): void;
}
