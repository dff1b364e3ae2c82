import type { Settings } from '../config/settings.js';
import type { Directory } from './directory.js';
import type { DoctorCheck, KnownFailure, TestedPath } from './doctor.js';
import type { GpuDriver } from './gpu-driver.js';
import type { HostPages, MemoryProvider, MissingMemory, PageUser } from './memory-provider.js';
import type { Service } from './service.js';
import type { Storage } from './storage.js';
import type { Surveyor } from './survey.js';
import type { MissingTransport, Transport } from './transport.js';

export const API_VERSION = 1;

/** The type of handle for an allocation that has an `fd` or an `arena`. */
export const FD_HANDLE = 'fd';

/** The `ForeignMemory.type` of memory that is already mapped in this process. */
export const ADDRESS_HANDLE = 'address';

export type Json = null | boolean | number | string | readonly Json[] | { readonly [key: string]: Json | undefined };

/** Names something that plugins provide. Tokens match by name, so plugins can share a token without importing it. */
export interface Token<T> {
  readonly name: string;
  readonly type?: T;
}

export function token<T>(name: string): Token<T> {
  return { name };
}

export const TRANSPORT = token<Transport>('farbuf.transport');
/** A receive-only version of a transport. It is used only if no plugin provides the full transport of that name. */
export const TARGET_TRANSPORT = token<Transport>('farbuf.target-transport');
/** Reports a transport that a plugin cannot provide on this machine, although the rest of the plugin works. */
export const MISSING_TRANSPORT = token<MissingTransport>('farbuf.missing-transport');
export const MEMORY_PROVIDER = token<MemoryProvider>('farbuf.memory-provider');
/** Reports a kind of memory that a plugin would provide if it were configured. */
export const MISSING_MEMORY = token<MissingMemory>('farbuf.missing-memory');
export const STORAGE = token<Storage>('farbuf.storage');
/** Provides the directory. A node can have at most one. */
export const DIRECTORY = token<Directory>('farbuf.directory');
export const SERVICE = token<Service>('farbuf.service');
/** The node's settings. The core provides them for plugins to resolve. */
export const NODE_SETTINGS = token<Settings>('farbuf.settings');
export const GPU_DRIVER = token<GpuDriver>('farbuf.gpu-driver');
export const DOCTOR_CHECK = token<DoctorCheck>('farbuf.doctor-check');
export const KNOWN_FAILURE = token<KnownFailure>('farbuf.known-failure');
export const TESTED_PATH = token<TestedPath>('farbuf.tested-path');
export const SURVEYOR = token<Surveyor>('farbuf.surveyor');
export const HOST_PAGES = token<HostPages>('farbuf.host-pages');
export const PAGE_USER = token<PageUser>('farbuf.page-user');

export type LogLevel = 'debug' | 'info' | 'warn' | 'error';
/** Structured fields for the JSON log. `event` is a stable name for what happened. */
export type LogFields = Readonly<Record<string, string | number | boolean | undefined>>;
export type Logger = Record<LogLevel, (message: string, fields?: LogFields) => void>;

export interface PluginContext<Options> {
  readonly options: Options;
  readonly log: Logger;
  provide<T>(token: Token<T>, value: T): void;
  /** Returns what the core, or a plugin loaded earlier, provided for the token. Throws if nothing was provided. */
  resolve<T>(token: Token<T>): T;
  resolveAll<T>(token: Token<T>): T[];
}

/** The part of a Standard Schema that farbuf calls. Zod, Valibot and ArkType schemas all have it. */
export interface OptionsSchema<Options> {
  readonly '~standard': {
    validate(value: unknown): OptionsResult<Options> | Promise<OptionsResult<Options>>;
  };
}

type OptionsResult<Options> =
  | { readonly value: Options; readonly issues?: undefined }
  | {
      readonly issues: readonly {
        readonly message: string;
        readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[];
      }[];
    };

export interface Plugin<Options = unknown> {
  readonly name: string;
  readonly apiVersion: number;
  /** The transports that `setup` provides. If `setup` fails, a copy that asks for one of them reports the reason. */
  readonly transportNames?: readonly string[];
  /** Validates the plugin's `options` from the rc file. A plugin without a schema accepts no options. */
  readonly options?: OptionsSchema<Options>;
  /**
   * Runs once for each node. If the machine lacks what the plugin needs, throw a FarbufError with the code UNAVAILABLE
   * and a fix. `doctor` still gets the checks, known failures and tested paths that were provided before the throw.
   */
  setup(ctx: PluginContext<Options>): void | Promise<void>;
}

export function definePlugin<Options = Record<string, never>>(plugin: Plugin<Options>): Plugin<Options> {
  return plugin;
}
