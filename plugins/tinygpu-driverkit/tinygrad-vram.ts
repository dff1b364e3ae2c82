// VRAM and kernels through tinygrad, which boots the card's firmware.
import { FarbufError, ignore, type Extents, type Json, type Logger } from '../../plugin.js';
import { identify, isNewerThanFirmware, readCard, tinygradAccepts, type Identity } from './card.js';
import type { Client } from './client.js';
import type { Lock } from './connect.js';
import { bytesAt, type DmaPages, type DmaPlace, type DmaPools, type Pool } from './dma.js';
import { failure, knownFailures } from './faults.js';
import { MiB, piecesOf } from './numbers.js';
import type { Options } from './options.js';
import { Sidecar } from './sidecar.js';
import { SerialQueue } from './serial-queue.js';
import type { Vram, VramBlock } from './vram.js';

/** The timeout for slow requests: a first boot downloads firmware, and a first launch compiles. */
const SLOW_MS = 600_000;
/** The timeout for other requests. It exceeds tinygrad's own 30 s timeout, whose error is more informative. */
const USUAL_MS = 60_000;
const BOUNCE_BYTES = 4 * MiB;

/** A buffer in the sidecar, identified by number. */
export class TinygradBlock implements VramBlock {
  constructor(
    readonly number: number,
    private readonly vram: TinygradVram,
  ) {}

  read = (extents: Extents, host: Uint8Array) => this.vram.transfer('read', this.number, extents, host);
  write = (extents: Extents, host: Uint8Array) => this.vram.transfer('write', this.number, extents, host);
  /** Errors are ignored: if the card has failed, its memory is freed when the sidecar exits. */
  free = () => this.vram.ask<void>({ do: 'free', number: this.number }).catch(() => {});
}

/** Extracts the exception lines from a Python traceback. Omits tinygrad's device probes that always fail on macOS. */
function exceptionsIn(traceback: string): string {
  const lines = traceback.match(/^[ |]*[\w.]*(Error|Exception|timeout)\b(?!Group).*$/gm) ?? [traceback];
  const relevant = lines
    .map((line) => line.replace(/^[ |]*/, ''))
    .filter((line) => !/nvidiactl|\/dev\/kfd|add1:0001/.test(line));
  return [...new Set(relevant)].join('; ').slice(0, 600);
}

export class TinygradVram implements Vram {
  /** Set once the firmware boot starts. A later failure is permanent, since a second boot can panic the Mac. */
  touched = false;
  #sidecar?: Sidecar;
  #identity!: Identity;
  #bounce!: DmaPages;
  #lastNumber = 0;
  readonly #bounceSerial = new SerialQueue();
  readonly #attached = new Map<Pool, Promise<number>>();

  constructor(
    private readonly client: Client,
    private readonly pools: DmaPools,
    private readonly options: Options,
    private readonly log: Logger,
  ) {}

  /** Starts the sidecar and has it boot the card. Returns tinygrad's name for the device. */
  async boot(lock: Lock): Promise<string> {
    const { python, reset, timeout } = this.options;
    const card = (this.#identity = await readCard(this.client));
    if (!tinygradAccepts(card)) throw failure('unknownId', `tinygrad does not list the card ${card.id}`, 'UNAVAILABLE');
    if (card.vendor === 'NVIDIA' && card.firmware.bootBegun && !reset)
      throw failure('bootBegun', 'WPR2 is set, so tinygrad would reset the card');

    const device = this.options.device ?? (card.vendor === 'NVIDIA' ? 'PCI+NV' : 'PCI+AMD');
    const sidecar = (this.#sidecar = new Sidecar(python, device, [this.client.socket, ...lock.descriptors]));
    const version = await this.client.lend(() => sidecar.ask<string>({ do: 'version' }, USUAL_MS));
    if (version.error !== undefined) throw failure('tinygrad', version.error, 'UNAVAILABLE');
    this.#bounce = await this.pools.allocate(BOUNCE_BYTES);

    this.log.info(`tinygpu: tinygrad ${version.value} is opening ${device}`);
    this.touched = true;
    const vendor = Number.parseInt(card.id, 16);
    return this.ask({ do: 'boot', vendor, device: card.device, may_reset: reset, timeout: timeout / 1000 }, SLOW_MS);
  }

  async allocate(size: number): Promise<TinygradBlock> {
    const number = ++this.#lastNumber;
    await this.ask({ do: 'allocate', number, size });
    return new TinygradBlock(number, this);
  }

  /** Copies between VRAM and `host`. The GPU can access only DMA pages, so other memory uses a bounce buffer. */
  async transfer(op: 'read' | 'write', number: number, extents: Extents, host: Uint8Array): Promise<void> {
    const move = async ({ pool, offset: base }: DmaPlace) => {
      const pages = await this.numberOf(pool);
      const pieces = [...piecesOf(extents)].map(({ offset, length, packed }) =>
        op === 'read' ? [offset, base + packed, length] : [base + packed, offset, length],
      );
      const [source, target] = op === 'read' ? [number, pages] : [pages, number];
      await this.ask({ do: 'copy', source, target, pieces });
    };
    const place = this.pools.find(host);
    if (place) return move(place);
    if (host.length > BOUNCE_BYTES) throw new FarbufError('INTERNAL', 'a piece is larger than the bounce buffer');
    return this.#bounceSerial.run(async () => {
      const bounce = bytesAt(this.#bounce.address, host.length);
      if (op === 'write') bounce.set(host);
      await move(this.#bounce);
      if (op === 'read') host.set(bounce);
    });
  }

  /** Returns the number by which the sidecar knows a pool of DMA memory. The first call maps the pool for the GPU. */
  numberOf(pool: Pool): Promise<number> {
    let attached = this.#attached.get(pool);
    if (!attached) {
      const [number, { size, segments, fd }] = [++this.#lastNumber, pool];
      attached = this.ask({ do: 'attach', number, size, segments }, SLOW_MS, fd).then(() => number);
      attached.catch(() => this.#attached.delete(pool));
      this.#attached.set(pool, attached);
    }
    return attached;
  }

  async load(code: string): Promise<{ number: number; parameters: Record<string, number> }> {
    const number = ++this.#lastNumber;
    return { number, parameters: await this.ask({ do: 'load', number, code }) };
  }

  launch(module: number, name: string, values: readonly Json[]): Promise<void> {
    return this.ask({ do: 'launch', module, name, arguments: values }, SLOW_MS);
  }

  async ask<T>(request: Json, timeout = USUAL_MS, fd?: number): Promise<T> {
    const answer = await this.client.lend(async () => {
      const reply = await this.#sidecar!.ask<T>(request, timeout, fd);
      if (reply.kind !== 'lost') return reply;
      const fix =
        'Restart the node. If the sidecar was killed, power-cycle the enclosure first: its firmware still runs';
      throw this.client.abandon(new FarbufError('DEVICE', `tinygpu: ${reply.error}`, { fix }));
    });
    if (answer.kind === 'memory') throw new FarbufError('OUT_OF_MEMORY', `tinygpu: ${answer.error}`);
    if (answer.kind === 'kernel') throw new FarbufError('INVALID', `tinygpu: ${answer.error}`);
    const absence = await identify(this.client).then(ignore, (error: FarbufError) => error);
    if (answer.error !== undefined) throw (this.client.broken = this.#diagnose(answer.error, absence));
    if (absence) throw (this.client.broken ??= absence);
    return answer.value;
  }

  /** Stops the sidecar. Returns whether it shut the GPU down and exited in time. */
  async close(): Promise<boolean> {
    return (await this.#sidecar?.stop(USUAL_MS)) ?? true;
  }

  /** Turns a sidecar traceback into an error with a likely cause. `absence` is set if the card no longer answers. */
  #diagnose(traceback: string, absence: FarbufError | void): FarbufError {
    this.log.debug(`tinygpu: ${traceback}`);
    const seen = `tinygrad failed with ${exceptionsIn(traceback)}`;
    if (absence) {
      const reason = `tinygpu: ${seen}, and then ${absence.reason.replace('tinygpu: ', '')}`;
      return new FarbufError('DEVICE', reason, { fix: absence.fix });
    }
    if (traceback.includes('farbuf refused to reset')) return failure('bootBegun', 'tinygrad wanted to reset the card');
    if (/result 101|command 4097/.test(traceback) && isNewerThanFirmware(this.#identity))
      return failure(
        'newerThanFirmware',
        `${seen}; the card ${this.#identity.id} still answers, so its link did not drop`,
      );
    const known = knownFailures.find(({ pattern }) => pattern.test(traceback));
    const fix = known?.fix ?? 'Run "farbuf doctor" once this node has stopped';
    return new FarbufError('DEVICE', `tinygpu: ${seen}${known ? `. ${known.cause}` : ''}`, { fix });
  }
}
