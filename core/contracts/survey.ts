import type { MemoryKind } from './memory-provider.js';

/** A NIC port that a transport uses for some memory. What cannot be read is left out. */
export interface PortFacts {
  readonly name: string;
  /** Its signalling rate. */
  readonly bytesPerSecond?: number;
  /** The narrower of the NIC's and the GPU's PCIe links. */
  readonly pcieBytesPerSecond?: number;
  /** From the memory's GPU, by the names of `nvidia-smi topo`. */
  readonly distance?: 'PIX' | 'PXB' | 'PHB' | 'NODE' | 'SYS';
}

/** The threads that post a transport's work, where one of its plugin's options sets their number. */
export interface PostingThreads {
  readonly on: 'cpu' | 'gpu';
  readonly count: number;
  /** The option's name, with dots if it is nested. */
  readonly option: string;
}

export interface TransportFacts {
  readonly ports: readonly PortFacts[];
  readonly threads?: PostingThreads;
}

type Known = Partial<TransportFacts> | undefined;

/** What `farbuf bench` records and reasons from. Peers can ask for it, so it must hold no key or handle. */
export interface Surveyor {
  /** Models, versions and settings that bear on speed, each under a name of its own, such as `mlx5_0 firmware`. */
  environment?(): Record<string, string | undefined> | Promise<Record<string, string | undefined>>;
  /** Facts about a transport, if it has any. The answers of several plugins are merged. */
  transport?(name: string, memory: MemoryKind): Known | Promise<Known>;
}
