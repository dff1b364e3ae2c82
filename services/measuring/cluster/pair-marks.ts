// Flags the pairs of GPUs whose copies failed, fell back to a slower transport, used distant NICs or were slow.
import { groupBy } from '../../../core/index.js';
import { formatRate } from '../figures.js';
import { marksOfPath, median, POOR, rateOf } from './marks.js';
import type { Mark, NodeReport, PairReport } from './report.js';

/** Pairs are compared only if they agree in transport, in number of NIC ports, and in which ends are host memory. */
const classOf = ({ path, fromMemory, toMemory }: PairReport) =>
  JSON.stringify([path?.transport, path?.placement?.ports.length, fromMemory === 'host', toMemory === 'host']);

/** Describes one end of a pair for a message, such as `spark cuda:2 through mlx5_2:1`. */
function hardwareOf(pair: PairReport, end: 'from' | 'to'): string {
  const ports = pair.path?.placement?.ports.map((it) => (end === 'from' ? it.source : it.destination));
  return `${pair[end]} ${pair[`${end}Memory`]}${ports ? ` through ${ports.join(', ')}` : ''}`;
}

export function markPairs(nodes: readonly NodeReport[], pairs: readonly PairReport[]): void {
  const measured = pairs.filter(({ verified }) => verified);
  const classes = groupBy(measured, classOf);
  const usualFor = (pair: PairReport) => median(classes.get(classOf(pair))?.map(rateOf) ?? []);
  const isSlow = (pair: PairReport) => pair.verified && rateOf(pair) < POOR * usualFor(pair);

  const slowness = (pair: PairReport): Mark => {
    const against = `where such pairs here do ${formatRate(usualFor(pair))}`;
    for (const end of ['from', 'to'] as const) {
      const alike = classes.get(classOf(pair))?.filter((it) => hardwareOf(it, end) === hardwareOf(pair, end)) ?? [];
      if (alike.length < 2 || !alike.every(isSlow)) continue;
      return {
        kind: 'slow',
        reason: `every pair ${end} ${hardwareOf(pair, end)} does about ${formatRate(median(alike.map(rateOf)))}, ${against}`,
        fix: "Look at that port's rate and cable, and at doctor's checks of PCIe links and ACS on that node",
      };
    }
    return {
      kind: 'slow',
      reason: `it does ${formatRate(rateOf(pair))}, ${against}`,
      fix: 'Both ends are faster with others, so look for load or errors on the switches between them, and measure again',
    };
  };

  for (const pair of pairs) pair.marks = [...marksOfPath(pair, nodes), ...(isSlow(pair) ? [slowness(pair)] : [])];
}
