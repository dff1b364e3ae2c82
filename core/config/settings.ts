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
  /** The URL as the user wrote it. */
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
  /** How long a node's entry stays in the directory after the node dies. */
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

/** All timeouts are in milliseconds. */
export interface Timeouts {
  /** How long connecting to a peer, or opening a link, may take. */
  readonly connect: number;
  /** How long an operation may go without progress before it fails. */
  readonly stall: number;
  /** How long a peer may go without a heartbeat before it counts as lost. */
  readonly peer: number;
  /** How long to wait for a fence. */
  readonly fence: number;
  /** How long a link may go unused before it is closed. */
  readonly idle: number;
  /** How long a draining node waits for copies to finish. */
  readonly drain: number;
}

/** `auto` compresses only while compression makes a copy finish sooner. */
export type Compress = 'auto' | boolean;

/** The effective settings, merged from options, variables, the chosen target and the rc file. */
export interface Settings {
  /** The rc file that was read. */
  readonly file?: string;
  /** The target whose settings apply to this process. */
  readonly target?: Target;
  /** All of the rc file's targets, including `target`. */
  readonly targets: readonly Target[];
  /** The directory in which to look up nodes that are not targets. */
  readonly directory?: DirectorySettings;
  /** The node's name, for a node that runs with `serve` and is not one of the rc file's targets. */
  readonly name?: string;
  /** The addresses to publish in the directory, still unparsed. */
  readonly advertise?: readonly string[];
  /** The address to listen on. Undefined if none was configured; `false` turns listening off. */
  readonly listen?: Address | false;
  readonly keyFile: string;
  /** The key from the `key` option or FARBUF_KEY. If it is set, the key file is not used. */
  readonly key?: Buffer;
  /** The kind of memory to allocate when `alloc` or a peer does not specify a kind. */
  readonly memory: string;
  /** The folder that backs the `disk` kind of memory. */
  readonly store?: string;
  /** The plugins to load. If unset, every built-in plugin that the machine can run is loaded. */
  readonly plugins?: readonly PluginRequest[];
  readonly limits: { readonly memory?: number };
  /** Parallel connections to each peer on stream transports. If unset, the number depends on the core count. */
  readonly streams?: number;
  /** Whether threads spin briefly before they sleep. If unset, they do so on machines with more than four cores. */
  readonly poll?: boolean;
  readonly encrypt: boolean;
  readonly compress: Compress;
  readonly timeouts: Timeouts;
  readonly log: LogLevel | 'silent';
  readonly logFormat: 'text' | 'json';
  /** Where Prometheus metrics are served. */
  readonly metrics?: Address;
}
