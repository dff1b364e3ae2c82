// The Thunderbolt addon's functions (native/bindings/thunderbolt), and the state of this Mac's ports.
import { FarbufError, loadAddon, messageOf, type NativeTable, type PageUser, type Refusal } from '../../plugin.js';
import type { Options } from './options.js';

declare const brand: unique symbol;
type QueueHandle = { readonly [brand]: 'queue' };

export interface Queue {
  readonly handle: QueueHandle;
  readonly address: Buffer;
  readonly table: NativeTable;
}

export interface RdmaAddon {
  load(): void;
  exports(symbol: string): boolean;
  devices(): Promise<{ name: string; thunderbolt: boolean }[]>;
  examine(device: string): Promise<{ active: boolean; ipv4?: Buffer; queuePairs: number; registrations: number }>;
  expose(address: bigint, size: number, partBytes: number): void;
  withdraw(address: bigint, size: number): Promise<void>;

  makeQueue(device: string, largestDepth: number, mtu: number, timeoutMs: number): Promise<Queue>;
  connect(queue: QueueHandle, peer: Uint8Array): Promise<void>;
  /** Sets the queue's depth and message length, and posts the receives for the peer's self-test messages. */
  expectProof(queue: QueueHandle, depth: number, messageFrames: number): Promise<void>;
  sendProof(queue: QueueHandle): void;
  proven(queue: QueueHandle): boolean;
  /** Closes the queue, unless the engine has taken it over, in which case the engine closes it. */
  closeQueue(queue: QueueHandle): Promise<void>;

  allocateDomain(device: string): void;
  /**
   * Returns the number of bytes from `address` to the end of its registration, or 0 if it has none. Memory that was
   * passed to `expose` is registered on first use.
   */
  reach(device: string, address: bigint): number;
  tryRange(device: string, address: bigint, size: number): void;
  /** Tests whether heap memory can be registered. An alignment of 0 allocates with `malloc`. */
  tryHeap(device: string, alignment: number, size: number): void;
  tryMapping(device: string, size: number): void;
}

export interface Port {
  readonly name: string;
  readonly active: boolean;
  readonly address?: string;
  /** Why the port cannot carry a link. */
  readonly problem?: Refusal;
  readonly limits?: string;
}

export const NO_LIBRARY: Refusal = {
  reason: 'this macOS has no RDMA library',
  fix: 'RDMA over Thunderbolt needs macOS 26.2 or later',
};

export const NO_DEVICES: Refusal = {
  reason: 'there is no Thunderbolt RDMA device',
  fix: 'On a Mac with Thunderbolt 5, run "rdma_ctl enable" in Recovery and restart',
};

export const interfaceOf = (device: string) => device.replace(/^rdma_/, '');

export class Rdma {
  #reading?: Promise<Port[]>;

  private constructor(
    readonly addon: RdmaAddon,
    private readonly options: Options,
  ) {}

  /** Loads librdma, or returns undefined if it is missing. No device is opened, since opening a wedged one hangs. */
  static load(options: Options): Rdma | undefined {
    try {
      const addon = loadAddon<RdmaAddon>('thunderbolt');
      addon.load();
      return new Rdma(addon, options);
    } catch (error) {
      if (error instanceof FarbufError && error.code === 'DEVICE') return undefined;
      throw error;
    }
  }

  readonly expose: PageUser['expose'] = (address, size) => {
    this.addon.expose(address, size, this.options.registrationGiB * 2 ** 30);
    return () => this.addon.withdraw(address, size);
  };

  /** Reads the ports' state afresh each time, since names and addresses change when a cable is plugged in. */
  ports(): Promise<Port[]> {
    // Concurrent callers share one read, so that a wedged driver blocks only one of Node's threads.
    return (this.#reading ??= this.#readPorts().finally(() => (this.#reading = undefined)));
  }

  async #readPorts(): Promise<Port[]> {
    const { devices } = this.options;
    const listed = await this.addon.devices();
    const names = devices ?? listed.filter(({ thunderbolt }) => thunderbolt).map(({ name }) => name);
    const ports: Port[] = [];
    for (const name of names) ports.push(await this.#examine(name));
    return ports;
  }

  async #examine(name: string): Promise<Port> {
    try {
      const { active, ipv4, queuePairs, registrations } = await this.addon.examine(name);
      const limits = `${queuePairs} queue pairs, ${registrations} registrations`;
      if (ipv4) return { name, active, limits, address: ipv4.join('.') };
      const problem = active
        ? {
            reason: `${name} has no IPv4 address of its own`,
            fix: `Turn the Thunderbolt Bridge off, then run "sudo ifconfig ${interfaceOf(name)} inet ADDRESS/30" with one subnet for each cable`,
          }
        : { reason: `${name} is down`, fix: 'Join the Macs with a Thunderbolt 5 cable' };
      return { name, active, limits, problem };
    } catch (error) {
      const fix = 'Check the name with "ibv_devices", or restart the Mac';
      return { name, active: false, problem: { reason: messageOf(error), fix } };
    }
  }
}
