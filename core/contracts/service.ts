import type * as z from 'zod';
import type { Cancellation, StopOptions } from '../cancellation.js';
import type { Settings } from '../config/settings.js';
import type { FarbufError } from '../errors.js';
import type { CoreEvents } from '../events.js';
import type { CoreNode } from '../node.js';
import type { Hello } from '../peers/calls.js';
import type { NameAccess } from '../shares/name-access.js';
import type { NodeState } from '../state.js';
import type { ViewAccess } from '../transfer/view-access.js';
import type { Json, Logger, Token } from './plugin.js';

/** A feature built on the core, such as broadcast. A plugin provides it with the SERVICE token. */
export interface Service<Instance extends object = object> {
  readonly name: string;
  /** Runs once for each node, before any peer's call is handled. `node.service(service)` returns the result. */
  setup(ctx: ServiceContext): Instance & ServiceHooks;
}

export interface ServiceHooks {
  /** Services start in the order in which they were provided. If `start` fails, the node closes. */
  start?(): void | Promise<void>;
  /** Waits for work in progress, until `deadline` is cancelled. Returns whether all the work finished. */
  drain?(deadline: Cancellation): boolean | Promise<boolean>;
  /** Runs after all copies have stopped and before memory is freed. The service that started last stops first. */
  stop?(): void | Promise<void>;
  /** Returns the value that `node.status()` shows under `services` and the service's name. */
  status?(): Json;
}

export interface ServiceContext {
  readonly node: CoreNode;
  readonly settings: Settings;
  readonly log: Logger;
  readonly peers: PeerAccess;
  readonly views: ViewAccess;
  readonly names: NameAccess;
  readonly state: NodeState;
  /** Registers the handler for a remote procedure that peers call. */
  handle<C extends Call>(call: C, handler: CallHandler<C>): void;
  /** Registers the handler for an operation that local clients, such as Python programs, request. */
  operation<C extends Call>(call: C, handler: OperationHandler<C>): void;
  /** Runs any service's local operation by name. Returns undefined if no service defines the operation. */
  runOperation(name: string, args: unknown, options: StopOptions): Promise<unknown> | undefined;
  /** Listens for one of the core's events. Returns a function that removes the listener. */
  on<E extends keyof CoreEvents>(event: E, listener: (detail: CoreEvents[E]) => void): () => void;
  resolveAll<T>(token: Token<T>): T[];
}

/** A remote procedure. Both ends check what they receive against its schemas. */
export interface Call {
  readonly name: string;
  readonly args: z.ZodType;
  readonly result: z.ZodType;
  /** Set if the call starts new work. A draining node refuses such calls. */
  readonly startsWork?: boolean;
}

export type ArgsOf<C extends Call> = z.infer<C['args']>;
export type ResultOf<C extends Call> = z.infer<C['result']>;
type Answer<C extends Call> = ResultOf<C> | void | Promise<ResultOf<C> | void>;

export type CallHandler<C extends Call, Caller = PeerConnection> = (
  args: ArgsOf<C>,
  caller: Caller,
  call: CallContext,
) => Answer<C>;
export type OperationHandler<C extends Call> = (args: ArgsOf<C>, options: StopOptions) => Answer<C>;

/**
 * The context of a call that this node is serving. It is cancelled when the caller cancels or disconnects. The caller
 * times out after `timeouts.stall` without a progress report.
 */
export interface CallContext extends Cancellation {
  /** Keeps the caller from timing out for the next `ms`. Pass Infinity only if every later step has a deadline. */
  keepAlive(ms?: number): void;
}

/** An authenticated connection to a peer. It does not survive a restart of the peer. */
export interface PeerConnection {
  readonly peer: Hello;
  readonly sameHost: boolean;
  /** The authorities (node parts of URLs) at which to reconnect to the peer, the likeliest first. */
  readonly authorities: string[];
  /** The number of parallel streams in each stream link to this peer. */
  readonly streams: number;
  readonly lost?: FarbufError;
  /** Set this to true to keep the connection open while it is idle. */
  kept: boolean;
  /** Calls the peer. If cancelled, it waits until the peer confirms the stop. Use it for calls that touch memory. */
  call<C extends Call>(call: C, args: ArgsOf<C>, cancellation?: Cancellation): Promise<ResultOf<C>>;
  /** Calls the peer. If cancelled, it fails at once, without waiting for the peer. */
  ask<C extends Call>(call: C, args: ArgsOf<C>, cancellation: Cancellation): Promise<ResultOf<C>>;
  /** Calls `listener` when the connection ends, or now if it has. Returns a function that removes the listener. */
  onLost(listener: (why: FarbufError) => void): () => void;
}

/** Connects services to peers. */
export interface PeerAccess {
  /** Connects if necessary and makes one call. The timeout and signal in `options` cover both steps. */
  ask<C extends Call>(peer: string, call: C, args: ArgsOf<C>, options?: StopOptions): Promise<ResultOf<C>>;
  find(authority: string): Promise<PeerConnection>;
  /** Connects to the node with this instance id. Fails with STALE if the node has restarted. */
  findInstance(instance: string, authorities: readonly string[]): Promise<PeerConnection>;
  /** Connects to one node, given its alternative authorities. If `name` is given, the peer must have that name. */
  findAmong(authorities: readonly string[], name?: string): Promise<PeerConnection>;
  /** The name that the peer at this authority must have. Undefined for a plain address. */
  nameExpected(authority: string): Promise<string | undefined>;
  /** Returns the authorities plus their resolved addresses, to send to a peer that may be unable to resolve names. */
  withAddresses(authorities: readonly string[]): Promise<string[]>;
}
