// Generates the copies that a benchmark times for one workload.
import { concat, layers, type Receipt, type View } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import type { Workload } from './measure.js';

const LARGEST_WORKING_SET = 4 * 2 ** 30;
const REQUESTS_IN_A_POOL = 8;
const REQUEST_TIMEOUT_MS = 600_000;

export interface Traffic {
  /** `from` and `to` cover every byte that may be copied, in matching order, so that the result can be verified. */
  readonly from: View;
  readonly to: View;
  copy(lane: number): Promise<Receipt>;
  /** Marks every page as not yet copied. */
  restart?(): void;
  /** Copies the pages that no copy has picked since `restart`, so that the whole destination can be verified. */
  copyTheRest?(): Promise<unknown>;
}

/**
 * Returns a workload's buffer size. Concurrent copies get separate ranges, so that none warms the CPU cache for
 * another. If that would exceed LARGEST_WORKING_SET, they share ranges. A workload with `layers` has no such limit.
 */
export function bytesFor({ size, depth, layers: count }: Workload): number {
  return (
    size * (count ? REQUESTS_IN_A_POOL * depth : Math.max(1, Math.min(depth, Math.floor(LARGEST_WORKING_SET / size))))
  );
}

function shuffled(count: number): Uint32Array {
  const order = new Uint32Array(count);
  for (let i = 0; i < count; i++) {
    const j = Math.floor(Math.random() * (i + 1));
    order[i] = order[j] as number;
    order[j] = i;
  }
  return order;
}

function split(whole: View, size: number): View[] {
  return Array.from({ length: whole.size / size }, (_, index) => whole.slice(index * size, size));
}

export function fixedCopies(node: FarbufNode, workload: Workload, source: View, destination: View): Traffic {
  const { size, pageSize, transport } = workload;
  const slots = (whole: View) =>
    split(whole, size).map((it) => (pageSize ? it.pages(pageSize, shuffled(size / pageSize)) : it));
  const [from, to] = [slots(source), slots(destination)];
  const copy = (lane: number) =>
    node.copy(from[lane % from.length] as View, to[lane % to.length] as View, { transport });
  return { from: concat(from), to: concat(to), copy };
}

/** Traffic in which each copy picks new random pages. Building the copy's two views counts toward its time. */
export function freshRequests(node: FarbufNode, workload: Workload, source: View, destination: View): Traffic {
  const { size, pageSize = size, layers: count = 1, depth, transport } = workload;
  const [from, to] = [layers(split(source, source.size / count)), layers(split(destination, source.size / count))];
  const pages = source.size / count / pageSize;
  const places = shuffled(pages);
  const isCopied = new Uint8Array(pages);
  const placesOf = (picked: Uint32Array) => picked.map((page) => places[page] as number);
  const sides = (picked: Uint32Array) => [from.pages(pageSize, picked), to.pages(pageSize, placesOf(picked))] as const;
  const all = Uint32Array.from(places.keys());
  const [wholeFrom, wholeTo] = sides(all);
  // Each of the `depth` concurrent loops picks from its own pages, so that no two copies in flight write the same page.
  const own = pages / depth;
  return {
    from: wholeFrom,
    to: wholeTo,
    copy(lane) {
      const picked = shuffled(own)
        .subarray(0, own / REQUESTS_IN_A_POOL)
        .map((page) => lane * own + page);
      for (const page of picked) isCopied[page] = 1;
      return node.copy(...sides(picked), { transport, notify: 'request', timeout: REQUEST_TIMEOUT_MS });
    },
    restart: () => void isCopied.fill(0),
    copyTheRest: () => node.copy(...sides(all.filter((page) => !isCopied[page])), { transport }),
  };
}
