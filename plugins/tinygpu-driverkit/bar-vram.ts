// Accesses VRAM without booting firmware: until a boot, offsets in NVIDIA's BAR1 map directly to VRAM addresses.
import { randomBytes } from 'node:crypto';
import { FarbufError, type Extents } from '../../plugin.js';
import { identify, readCard } from './card.js';
import { WORD, type Client } from './client.js';
import { failure } from './faults.js';
import { FreeList } from './free-list.js';
import { hex, inMiB, MiB, piecesOf, roundUp } from './numbers.js';
import { SerialQueue } from './serial-queue.js';
import { RESERVED_BYTES, type Vram, type VramBlock } from './vram.js';

const BAR = 1;
export const BAR_WINDOW = 256 * MiB;
const ALIGNMENT = 256;
const SAMPLE_BYTES = 64;

/** Detects stuck or aliased addresses by writing patterns at power-of-two offsets. Restores the old contents. */
async function testWindow(client: Client, size: number): Promise<void> {
  const offsets = [0, size - SAMPLE_BYTES];
  for (let offset = 4096; offset < size - 2 * SAMPLE_BYTES; offset *= 2) offsets.push(offset);
  const samples = [];
  for (const offset of offsets)
    samples.push({ offset, before: await client.read(BAR, offset, SAMPLE_BYTES), pattern: randomBytes(SAMPLE_BYTES) });
  let wrong: number | undefined;
  for (const { offset, pattern } of samples) await client.write(BAR, offset, pattern);
  for (const { offset, pattern } of samples) {
    if (!pattern.equals(await client.read(BAR, offset, SAMPLE_BYTES))) wrong ??= offset;
  }
  for (const { offset, before } of samples) await client.write(BAR, offset, before);
  await identify(client);
  if (wrong === undefined) return;
  throw new FarbufError('DEVICE', `tinygpu: BAR1 failed a write and read-back test at 0x${hex(wrong)}`, {
    fix: 'Power-cycle the enclosure. If it fails again, this card cannot be used with vram: bar',
  });
}

export class BarVram implements Vram {
  readonly #list: FreeList;
  /** Serializes access, since an unaligned write reads and rewrites the words at its edges. */
  readonly #serial = new SerialQueue();

  private constructor(
    private readonly client: Client,
    private readonly size: number,
  ) {
    this.#list = new FreeList(size, ALIGNMENT);
  }

  /** Opens the VRAM of a card whose firmware has not been booted. Our lock on the card keeps others from booting it. */
  static async open(client: Client): Promise<BarVram> {
    const { vendor, bars, vramBytes, firmware } = await readCard(client);
    if (vendor !== 'NVIDIA')
      throw new FarbufError('UNAVAILABLE', 'tinygpu: vram: bar is for NVIDIA cards only', {
        fix: 'Use vram: tinygrad',
      });
    if (!firmware.ready) throw failure('notReady', 'VRAM cannot be used yet');
    if (firmware.bootBegun) throw failure('bootBegun', 'WPR2 is set, so BAR1 may not be written');
    const size = Math.min(BAR_WINDOW, bars.find(({ index }) => index === BAR)?.bytes ?? 0, vramBytes - RESERVED_BYTES);
    if (size < MiB) throw failure('unconfigured', 'BAR1 reaches no usable VRAM');
    await testWindow(client, size);
    return new BarVram(client, size);
  }

  async allocate(size: number): Promise<VramBlock> {
    const stretch = this.#list.take(size);
    if (!stretch) {
      const reason = `tinygpu: no ${size} bytes are free in the ${inMiB(this.size)} that BAR1 reaches`;
      const fix = 'Free other tinygpu regions. All of VRAM needs vram: tinygrad';
      throw new FarbufError('OUT_OF_MEMORY', reason, { fix });
    }
    const free = () => this.#list.give(stretch);
    const base = stretch.offset;
    try {
      const zeros = Buffer.alloc(Math.min(stretch.size, MiB));
      for (let done = 0; done < stretch.size; done += MiB)
        await this.#checked(() => this.client.write(BAR, base + done, zeros.subarray(0, stretch.size - done)));
    } catch (error) {
      free();
      throw error;
    }
    return {
      read: (extents, host) => this.#checked(() => this.#read(base, extents, host)),
      write: (extents, host) => this.#checked(() => this.#write(base, extents, host)),
      free,
    };
  }

  /** Runs `work`, then checks that the card is still there: a lost card silently drops writes and reads as all ones. */
  #checked(work: () => Promise<void>): Promise<void> {
    return this.#serial.run(async () => {
      await work();
      await identify(this.client).catch((error: FarbufError) => {
        throw (this.client.broken ??= error);
      });
    });
  }

  async #read(base: number, extents: Extents, host: Uint8Array): Promise<void> {
    for (const { offset, length, packed } of piecesOf(extents)) {
      const lead = offset % WORD;
      const words = await this.client.read(BAR, base + offset - lead, roundUp(lead + length, WORD));
      host.set(words.subarray(lead, lead + length), packed);
    }
  }

  async #write(base: number, extents: Extents, host: Uint8Array): Promise<void> {
    for (const { offset, length, packed } of piecesOf(extents)) {
      const lead = offset % WORD;
      const [start, words] = [base + offset - lead, Buffer.alloc(roundUp(lead + length, WORD))];
      const edges = new Set([...(lead ? [0] : []), ...((lead + length) % WORD ? [words.length - WORD] : [])]);
      for (const edge of edges) words.set(await this.client.read(BAR, start + edge, WORD), edge);
      words.set(host.subarray(packed, packed + length), lead);
      await this.client.write(BAR, start, words);
    }
  }
}
