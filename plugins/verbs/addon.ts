import { FarbufError, loadAddon, messageOf, type KeyTable, type NativeTable, type RdmaPath } from '../../plugin.js';

type Handle<Name> = { readonly handleOf: Name };
export type DeviceHandle = Handle<'device'>;
export type RailHandle = Handle<'rail'>;
export type PumpHandle = Handle<'pump'>;
export type GrantHandle = Handle<'grant'>;

export interface Listing {
  readonly name: string;
  /** The device's folder in sysfs. */
  readonly path: string;
  /** True for InfiniBand and RoCE devices. Others, such as iWARP, connect in ways that farbuf does not support. */
  readonly supported: boolean;
}

export interface OpenDevice {
  readonly handle: DeviceHandle;
  /** The address of the device's protection domain, an `ibv_pd`. */
  readonly domain: bigint;
  /** RDMA reads that one queue pair may have in flight. */
  readonly reads: number;
  readonly hasWindows: boolean;
  readonly isSoftRoce: boolean;
  readonly largestRegistration: number;
}

export interface Gid {
  readonly index: number;
  readonly type: 'IB' | 'RoCE v1' | 'RoCE v2';
  /** The GID's network interface. Empty if it has none. */
  readonly interface: string;
  readonly bytes: Buffer;
}

export interface PortState {
  readonly number: number;
  readonly active: boolean;
  readonly ethernet: boolean;
  readonly needsGlobalHeader: boolean;
  readonly lid: number;
  readonly mtu: number;
  readonly gids: readonly Gid[];
}

/** libibverbs' IBV_ACCESS_* flags. */
export const LOCAL_WRITE = 1;
export const REMOTE_WRITE = 2;
export const REMOTE_READ = 4;
export const WINDOW_BIND = 16;
/** A kernel or NIC that does not support this flag ignores it. */
export const RELAXED_ORDERING = 1 << 20;

export interface MemoryRequest {
  /** If `dmabuf` is -1, `start` is an address in this process. Otherwise it is an offset into that dma-buf. */
  readonly dmabuf: number;
  readonly start: bigint;
  readonly length: number;
  /** The address by which RDMA requests refer to the first registered byte. */
  readonly iova: bigint;
  readonly access: number;
}

export interface MemoryKeys {
  readonly handle: Handle<'registration'>;
  readonly localKey: number;
  readonly remoteKey: number;
}

/** An RDMA memory window: a sub-range of a registration, with a remote key of its own. */
export interface Window {
  readonly registration: MemoryKeys['handle'];
  readonly iova: bigint;
  readonly length: number;
  readonly access: number;
}

export interface RailShape {
  readonly port: number;
  readonly pkeyIndex: number;
  readonly queuePairs: number;
  readonly depth: number;
  readonly inlineBytes: number;
}

export interface Rail {
  readonly handle: RailHandle;
  readonly queuePairs: number[];
}

export interface RailKeys {
  /** The rail's index in the pump, which is the native thread that posts a link's requests. */
  readonly rail: number;
  readonly local: KeyTable;
  readonly remote: KeyTable;
}

/** A handle to the StagedQueue of native/verbs/staged_queue.h. */
export interface StagedQueue {
  readonly handle: Handle<'staged queue'>;
  readonly address: Buffer;
  readonly table: NativeTable;
}

export interface Job {
  readonly writes: boolean;
  readonly localIsHost: boolean;
  readonly local: Float64Array;
  readonly remote: Float64Array;
  readonly railKeys: readonly RailKeys[];
}

/** Mirrors Workload in native/verbs/measure.h. */
export interface Workload {
  readonly writes: boolean;
  readonly size: number;
  readonly messages: number;
  readonly seconds: number;
  readonly depth: number;
}

export interface Timings {
  readonly messages: number;
  readonly seconds: number;
  readonly posted: Float64Array;
  readonly completed: Float64Array;
}

/** The functions of native/bindings/verbs/addon.cc. */
export interface VerbsAddon {
  listDevices(): Promise<Listing[]>;
  takesDmabuf(): boolean;
  openDevice(name: string): Promise<OpenDevice>;
  ports(device: DeviceHandle): PortState[];
  addressOf(bytes: Uint8Array): bigint;
  register(device: DeviceHandle, request: MemoryRequest): Promise<MemoryKeys>;
  deregister(registration: MemoryKeys['handle']): Promise<void>;
  createGrant(): { handle: GrantHandle; table: NativeTable };
  /** `grantRegistration` and `grantWindows` fail with STALE once the grant is revoked. */
  grantRegistration(grant: GrantHandle, registration: MemoryKeys['handle']): void;
  grantWindows(grant: GrantHandle, binder: RailHandle, windows: readonly Window[]): Promise<number[]>;
  revokeGrant(grant: GrantHandle): Promise<void>;
  createRail(device: DeviceHandle, shape: RailShape): Promise<Rail>;
  connectRail(rail: RailHandle, path: Omit<RdmaPath, 'port' | 'ethernet'>): Promise<void>;
  /** Call it only when no pump uses the rail. */
  closeRail(rail: RailHandle): Promise<void>;
  createStagedQueue(proven: RailHandle, numaNode: number): Promise<StagedQueue>;
  connectStagedQueue(queue: StagedQueue['handle'], peer: Uint8Array): Promise<void>;
  /** Closes the queue, unless the engine has taken it over, in which case the engine closes it. */
  closeStagedQueue(queue: StagedQueue['handle']): Promise<void>;
  startPump(rails: readonly RailHandle[], progress: () => void): PumpHandle;
  posterTable(pump: PumpHandle): NativeTable;
  /** Gives a running pump another rail, and returns the index to use in `RailKeys.rail`. */
  addRail(pump: PumpHandle, rail: RailHandle): Promise<number>;
  runPumpOn(pump: PumpHandle, cpus: Uint32Array): void;
  submit(pump: PumpHandle, job: Job): { id: bigint; done: Promise<void> };
  cancel(pump: PumpHandle, job: bigint): void;
  /** Destroys the pump's queue pairs, and fails all of its unfinished work with `why`. */
  sever(pump: PumpHandle, why: string): void;
  stopPump(pump: PumpHandle): Promise<void>;
  measureBandwidth(rails: readonly RailHandle[], railKeys: readonly RailKeys[], work: Workload): Promise<Timings>;
  measureLatency(rail: RailHandle, keys: RailKeys, inbox: bigint, starts: boolean, work: Workload): Promise<Timings>;
}

export function addon(): VerbsAddon {
  return loadAddon<VerbsAddon>('verbs');
}

/** Throws UNAVAILABLE if there is no device. */
export async function listDevices(): Promise<Listing[]> {
  if (process.platform !== 'linux') {
    throw new FarbufError('UNAVAILABLE', 'InfiniBand and RoCE need Linux', { fix: 'Use another transport here' });
  }
  const unavailable = (fix: string) => (cause: unknown) => {
    throw new FarbufError('UNAVAILABLE', messageOf(cause), { fix, cause });
  };
  const loaded = await Promise.resolve()
    .then(addon)
    .catch(unavailable('Install libibverbs-dev, then build farbuf again'));
  const devices = await loaded
    .listDevices()
    .catch(unavailable('Install libibverbs1 and ibverbs-providers (rdma-core)'));
  if (devices.length > 0) return devices;
  throw new FarbufError('UNAVAILABLE', 'this machine has no RDMA device', {
    fix: 'If it has such a NIC, install ibverbs-providers and load ib_uverbs; give a container "--device /dev/infiniband"',
  });
}
