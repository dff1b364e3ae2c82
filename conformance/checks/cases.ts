// The sizes and layouts of the test copies. Every kind of memory and every transport is tested with them.
import { KiB, MiB, range, scattered, type Shape } from '../shapes.js';

export interface Case {
  readonly label: string;
  readonly from: Shape;
  readonly to: Shape;
}

/** Sizes at which copies change behaviour: a page, a checksum block, the largest inline copy, and so on. */
const BOUNDARIES = [4 * KiB, 64 * KiB, 128 * KiB, 512 * KiB, MiB, 2 * MiB, 4 * MiB];

export function contiguous(size: number, fromOffset = 64, toOffset = 64): Case {
  const label = `${size} bytes from offset ${fromOffset} to offset ${toOffset}`;
  return { label, from: [range(size, fromOffset)], to: [range(size, toOffset)] };
}

export function sizes(light: boolean): Case[] {
  const around = BOUNDARIES.slice(0, light ? 2 : undefined).flatMap((size) => [size - 1, size, size + 1]);
  const all = [0, 1, 17, ...around, light ? 512 * KiB + 1 : 8 * MiB + 1];
  // If the size is a multiple of 1 KiB, use aligned offsets, to exercise a transport's fastest code.
  return all.map((size, index) =>
    size % KiB ? contiguous(size, index % 16, 17 - (index % 7)) : contiguous(size, 0, 4 * KiB),
  );
}

export function pieces(light: boolean): Case[] {
  const many = light ? 1 : 20;
  return [
    {
      label: 'aligned pages',
      from: [scattered(60 * many, 4 * KiB, 0, 0)],
      to: [scattered(60 * many, 4 * KiB, 4 * KiB, 4 * KiB)],
    },
    {
      label: 'pieces of 13 bytes to pieces of 7',
      from: [scattered(7 * 160, 13, 2, 1)],
      to: [scattered(13 * 160, 7, 4, 3)],
    },
    { label: 'single bytes to one range', from: [scattered(300, 1, 1, 5)], to: [range(300, 9)] },
    { label: 'one range to odd pieces', from: [range(4099 * 55 * many, 7)], to: [scattered(55 * many, 4099, 5, 11)] },
    {
      label: 'three regions to two',
      from: [scattered(9, 1001, 3), range(70_001, 1), scattered(2, 495, 1)],
      to: [range(30_000, 3), scattered(10, 5000, 7)],
    },
  ];
}

/** A copy large enough to still be running when a check interrupts it. */
export function bulk(light: boolean): Case {
  return contiguous(light ? 640 * KiB : 6 * MiB);
}

/** Runs each case and names the one that fails. The check is skipped only if every case is skipped. */
export async function eachCase<T extends { label: string }>(cases: readonly T[], run: (it: T) => Promise<unknown>) {
  const skips: Error[] = [];
  for (const it of cases) {
    await run(it).catch((error: Error) => {
      if (error.name === 'Skip') return void skips.push(error);
      throw new Error(`${it.label}: ${error.message}`);
    });
  }
  if (skips.length === cases.length) throw skips[0];
}
