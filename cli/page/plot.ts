import { formatSize, measuring } from '../../index.js';
import { markup, type Markup } from './markup.js';

const { formatRate } = measuring;

const [WIDTH, HEIGHT] = [560, 270];
const [LEFT, RIGHT, TOP, BOTTOM] = [76, WIDTH - 30, 12, HEIGHT - 26];
const MOST_TICKS = 7;

export interface Series {
  readonly label: string;
  readonly colour: string;
  /** Draw the line thin and translucent. */
  readonly faint?: boolean;
  readonly dashed?: boolean;
  readonly points: readonly { readonly size: number; readonly bytesPerSecond: number }[];
}

/** An axis step of 1, 2 or 5 times a power of ten, chosen to give about four ticks up to `most`. */
function stepFor(most: number): number {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  return power * ([1, 2, 5].find((factor) => factor * power * 5 >= most) ?? 10);
}

/** Plots bandwidth (linear axis, from zero) against size (logarithmic axis). */
export function plot(series: readonly Series[]): Markup {
  const points = series.flatMap((it) => it.points);
  const sizes = [...new Set(points.map(({ size }) => size))].sort((a, b) => a - b);
  const fastest = points.reduce((most, { bytesPerSecond }) => Math.max(most, bytesPerSecond), 1);
  const step = stepFor(fastest);
  const steps = Math.ceil(fastest / step);
  const [least, most] = [Math.log(sizes[0] ?? 1), Math.log(sizes.at(-1) ?? 1)];
  const x = (size: number) => LEFT + (RIGHT - LEFT) * (most > least ? (Math.log(size) - least) / (most - least) : 0.5);
  const y = (rate: number) => BOTTOM - ((BOTTOM - TOP) * rate) / (steps * step);

  const rows = Array.from({ length: steps + 1 }, (_, index) => index * step).map(
    (rate) => markup`<line class="grid" x1="${LEFT}" x2="${RIGHT}" y1="${y(rate)}" y2="${y(rate)}"/>
<text x="${LEFT - 8}" y="${y(rate) + 4}" text-anchor="end">${rate ? formatRate(rate) : '0'}</text>`,
  );
  let lastTick = -Infinity;
  const columns = sizes
    .filter((size) => x(size) - lastTick >= (RIGHT - LEFT) / MOST_TICKS && (lastTick = x(size)))
    .map((size) => markup`<text x="${x(size)}" y="${BOTTOM + 18}" text-anchor="middle">${formatSize(size)}</text>`);
  const lines = series.map(({ label, colour, faint, dashed, points: own }) => {
    const sorted = own.toSorted((a, b) => a.size - b.size);
    const dots = sorted.map(
      ({ size, bytesPerSecond: rate }) =>
        markup`<circle cx="${x(size)}" cy="${y(rate)}" r="${faint ? 2 : 3}"><title>${label}: ${formatRate(rate)} at ${formatSize(size)}</title></circle>`,
    );
    const path = sorted.map(({ size, bytesPerSecond }) => markup`${x(size)},${y(bytesPerSecond)} `);
    return markup`<g class="series" fill="${colour}" opacity="${faint ? 0.4 : 1}">
<polyline points="${path}" fill="none" stroke="${colour}" stroke-width="${faint ? 1 : 2}" stroke-dasharray="${dashed ? '5 4' : 'none'}"><title>${label}</title></polyline>${dots}</g>`;
  });
  return markup`<svg class="plot" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Bandwidth against size">${rows}${columns}${lines}</svg>`;
}
