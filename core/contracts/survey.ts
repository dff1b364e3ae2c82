import type { MemoryKind } from './memory-provider.js';

/** A NIC port that a transport uses for a kind of memory. Fields that cannot be read are left out. */
export interface PortFacts {
  readonly name: string;
  /** The port's signalling rate. */
  readonly bytesPerSecond?: number;
  /** The rate of the NIC's PCIe link or the GPU's, whichever is slower. */
  readonly pcieBytesPerSecond?: number;
  /** The PCIe distance from the memory's GPU to this port, with the names that `nvidia-smi topo` uses. */
  readonly distance?: 'PIX' | 'PXB' | 'PHB' | 'NODE' | 'SYS';
}

/** The threads that post a transport's work requests. Reported only if a plugin option sets their number. */
export interface PostingThreads {
  readonly on: 'cpu' | 'gpu';
  readonly count: number;
  /** The name of the plugin option that sets `count`, as a dotted path if it is nested. */
  readonly option: string;
}

export interface TransportFacts {
  readonly ports: readonly PortFacts[];
  readonly threads?: PostingThreads;
}

type Known = Partial<TransportFacts> | undefined;

/** Describes the hardware for `farbuf bench`. Peers can request these facts, so they must include no key or handle. */
export interface Surveyor {
  /** Models, versions and settings that affect speed, each under a unique name such as `mlx5_0 firmware`. */
  environment?(): Record<string, string | undefined> | Promise<Record<string, string | undefined>>;
  /** Returns what this plugin knows of a transport, if anything. The results of all plugins are merged. */
  transport?(name: string, memory: MemoryKind): Known | Promise<Known>;
}
