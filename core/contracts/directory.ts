/** One node's entry: its name in lower case, and its addresses as `host:port`, the best first. */
export interface DirectoryEntry {
  readonly name: string;
  readonly addresses: readonly string[];
}

/**
 * A shared list of a cluster's nodes, such as etcd or Consul holds. The core caches it and reconnects, so a connection
 * never retries. Fail with the code CONFIG or DENIED where waiting cannot help.
 */
export interface Directory {
  /** Names for its servers, which the core tries in turn. */
  readonly servers: readonly string[];
  /** How long an entry outlives its node. */
  readonly entryTtlMs: number;
  connect(server: string): DirectoryConnection | Promise<DirectoryConnection>;
}

export interface DirectoryWatcher {
  listed(entries: readonly DirectoryEntry[]): void;
  /** `addresses` is undefined if the entry is gone. */
  changed(name: string, addresses: readonly string[] | undefined): void;
}

export interface DirectoryConnection {
  /** Rejects when the watch or the claimed entry can no longer be relied on, and when the connection is closed. */
  readonly broken: Promise<never>;
  /** Resolves after the first listing, and then reports every change. */
  watch(watcher: DirectoryWatcher): Promise<void>;
  get(name: string): Promise<readonly string[] | undefined>;
  /** Keeps an entry for as long as the connection lives. Returns false if another node has the name. */
  claim(entry: DirectoryEntry): Promise<boolean>;
  /** Removes the claimed entry now. */
  release(): Promise<void>;
  close(): void;
}
