// This node's connection to the eGPU card, through TinyGPU. Nothing is locked, started or read until first use.
import { FarbufError, type GpuDevice, type HostPages, type Logger, type PageUser } from '../../plugin.js';
import { BarVram } from './bar-vram.js';
import { readCard, type CardFacts } from './card.js';
import type { Client } from './client.js';
import { connect, lockCard, type Lock } from './connect.js';
import { DmaPools } from './dma.js';
import type { Options } from './options.js';
import { TinygradVram } from './tinygrad-vram.js';
import { SerialQueue } from './serial-queue.js';
import type { Vram } from './vram.js';

export const VRAM = 'tinygpu';
export const DMA = 'tinygpu-host';

interface Session {
  readonly lock: Lock;
  readonly client: Client;
  readonly pools: DmaPools;
  vram?: Vram;
  tinygrad?: TinygradVram;
}

export class Egpu {
  readonly device: Device;
  /** Called with the card's identity, VRAM size and state each time a connection to the card is opened. */
  onOpen?: (facts: CardFacts) => void;
  #session?: Session;
  /** The DMA pools of each connection to TinyGPU. Pools outlive a lost connection, as regions may still use them. */
  readonly #allPools: DmaPools[] = [];
  readonly #serial = new SerialQueue();
  #closed = false;

  constructor(
    readonly options: Options,
    private readonly pages: HostPages,
    private readonly users: () => readonly PageUser[],
    private readonly log: Logger,
  ) {
    this.device = new Device(options.vram === 'off' ? DMA : VRAM, () => this.#with(({ client }) => readCard(client)));
  }

  pools(): Promise<DmaPools> {
    return this.#with(({ pools }) => pools);
  }

  vram(): Promise<Vram> {
    if (this.options.vram === 'tinygrad') return this.tinygrad();
    return this.#with(async (session) => (session.vram ??= await BarVram.open(session.client)));
  }

  tinygrad(): Promise<TinygradVram> {
    if (this.options.vram !== 'tinygrad') {
      const fix = "Set the plugin's option vram: tinygrad, which lets it boot the card";
      return Promise.reject(new FarbufError('UNAVAILABLE', "tinygpu: kernels need the card's firmware", { fix }));
    }
    return this.#with(async (session) => session.tinygrad ?? this.#boot(session));
  }

  close(): Promise<void> {
    this.#closed = true;
    return this.#serial.run(async () => {
      await this.#disconnect();
      for (const pools of this.#allPools.splice(0)) await pools.close();
    });
  }

  /** Runs `use` with the connection to TinyGPU. Reopens a lost connection, unless tinygrad has booted the eGPU. */
  #with<T>(use: (session: Session) => T | Promise<T>): Promise<T> {
    return this.#serial.run(async () => {
      if (this.#closed) throw new FarbufError('CLOSED', 'the node was closed');
      const { client, tinygrad } = this.#session ?? {};
      if (client?.broken && tinygrad) throw client.broken;
      if (client?.broken) await this.#disconnect();
      return use((this.#session ??= await this.#open()));
    });
  }

  async #open(): Promise<Session> {
    const lock = lockCard(this.options);
    let client: Client | undefined;
    try {
      client = await connect(this.options);
      const facts = await readCard(client);
      this.device.model = `${facts.vendor} ${facts.chip} (${facts.id})`;
      this.device.memoryBytes = facts.vramBytes;
      this.onOpen?.(facts);
    } catch (error) {
      await client?.close();
      lock.release();
      throw error;
    }
    const pools = new DmaPools(client, this.pages, this.users());
    this.#allPools.push(pools);
    return { lock, client, pools };
  }

  async #boot(session: Session): Promise<TinygradVram> {
    const tinygrad = new TinygradVram(session.client, session.pools, this.options, this.log);
    try {
      const name = await tinygrad.boot(session.lock);
      if (!/^(NV|AMD)\b/.test(name)) {
        this.device.model = `tinygrad's ${name} device`;
        this.log.warn(`tinygpu: the option device puts tinygpu memory on tinygrad's ${name} device, not on the card`);
      }
      return (session.tinygrad = tinygrad);
    } catch (error) {
      if (tinygrad.touched) session.tinygrad = tinygrad;
      else await tinygrad.close();
      throw error;
    }
  }

  /** Stops the GPU first: closing the connection unmaps pages that the GPU could still write to. */
  async #disconnect(): Promise<void> {
    if (!this.#session) return;
    const { lock, client, tinygrad } = this.#session;
    this.#session = undefined;
    const stopped = (await tinygrad?.close()) ?? true;
    if (!stopped) this.log.warn('tinygpu: the sidecar is still shutting the GPU down, and keeps the card until then');
    await client.close({ shared: !stopped });
    lock.release();
  }
}

/** The card as a GpuDevice. Its model and memory size are known only once the card has been opened. */
class Device implements GpuDevice {
  model = 'eGPU behind TinyGPU, not opened yet';
  memoryBytes = 0;
  readonly #read: () => Promise<CardFacts>;

  constructor(
    readonly kind: string,
    read: () => Promise<CardFacts>,
  ) {
    this.#read = read;
  }

  details(): Promise<CardFacts> {
    return this.#read();
  }
}
