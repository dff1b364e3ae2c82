import type { LogLevel, Plugin } from '../contracts/plugin.js';

export const DEFAULT_PORT = 7400;
/** The kind of memory that the `store` setting provides. */
export const STORE_MEMORY = 'disk';
export const NODE_NAME = /^[A-Za-z0-9][\w.-]{0,62}$/;

export interface Address {
  readonly host: string;
  readonly port: number;
}

export interface Target {
  readonly name: string;
  readonly addresses: readonly Address[];
}

export interface DirectorySettings {
  /** As it was written. */
  readonly url: string;
  readonly endpoints: readonly Address[];
  readonly tls: boolean;
  /** The prefix of this cluster's keys in the directory. */
  readonly prefix: string;
  readonly caFile?: string;
  readonly certFile?: string;
  readonly keyFile?: string;
  readonly user?: string;
  readonly passwordFile?: string;
  /** How long an entry outlives its node. */
  readonly leaseMs: number;
}

export interface PluginRequest {
  /** A built-in plugin's name, a package, an absolute path, or the plugin itself. */
  readonly use: string | Plugin;
  readonly options?: unknown;
  readonly optional: boolean;
  /** The folder from which a package is resolved. */
  readonly base: string;
}

/** Milliseconds. */
export interface Timeouts {
  /** To connect to a peer, or to open a link. */
  readonly connect: number;
  /** Without progress, before an operation fails. */
  readonly stall: number;
  /** Without a heartbeat, before a peer is lost. */
  readonly peer: number;
  /** To wait for a fence. */
  readonly fence: number;
  /** Without use, before a link is closed. */
  readonly idle: number;
  /** For copies to finish, once a node drains. */
  readonly drain: number;
}

/** What is in force once options, variables, the chosen target and the rc file have been merged. */
export interface Settings {
  /** The rc file that was read. */
  readonly file?: string;
  /** The target whose settings this process took. */
  readonly target?: Target;
  /** All of the file's targets, the chosen one included. */
  readonly targets: readonly Target[];
  /** Where nodes that are not targets are found. */
  readonly directory?: DirectorySettings;
  /** The node's name, if it serves and is not one of the rc file's targets. */
  readonly name?: string;
  /** The addresses to enter in the directory, as written. */
  readonly advertise?: readonly string[];
  /** Set only if asked for; `false` means not at all. */
  readonly listen?: Address | false;
  readonly keyFile: string;
  /** From the `key` option or FARBUF_KEY. It takes the key file's place. */
  readonly key?: Buffer;
  /** The kind that `alloc` and peers get when they name none. */
  readonly memory: string;
  /** The folder of the kind `disk`. */
  readonly store?: string;
  /** Unset: every built-in plugin that the machine can run. */
  readonly plugins?: readonly PluginRequest[];
  readonly limits: { readonly memory?: number };
  /** Unset: by the number of cores. */
  readonly streams?: number;
  /** Unset: by the number of cores. */
  readonly poll?: boolean;
  readonly encrypt: boolean;
  readonly timeouts: Timeouts;
  readonly log: LogLevel | 'silent';
  readonly logFormat: 'text' | 'json';
  /** Where Prometheus metrics are served. */
  readonly metrics?: Address;
}
