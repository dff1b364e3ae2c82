// Finds a benchmark's bottleneck. The evidence is the NIC ports' speeds, the CPU load at both ends, and the results of
// probes. A probe reruns the benchmark with one parameter changed.
import { percentile, type PortFacts } from '../../../core/index.js';
import { namedEnds, poorPairings, type Load } from './ends.js';
import { formatCount, formatPercent, formatRate } from '../figures.js';
import type { Row } from './measure.js';
import { sum } from './windows.js';

export type Limit = 'link' | 'issue-rate' | 'gpu-occupancy' | 'pcie' | 'cpu' | 'concurrency' | 'unknown';

export interface Verdict {
  readonly limit: Limit;
  readonly evidence: readonly string[];
}

export interface Probe {
  readonly varied: 'smaller' | 'larger' | 'depth' | 'threads' | 'gpu-threads' | 'host' | 'nothing';
  /** A description of what the probe changed. */
  readonly change: string;
  readonly row: Row;
}

export interface Findings {
  readonly row: Row;
  readonly probes: readonly Probe[];
  readonly sameHost: boolean;
  /** Whether either end's memory is out of the CPU's reach. */
  readonly onDevice: boolean;
}

/** The factor by which a probe scales the message size or the number of copies in flight. */
export const FACTOR = 4;
/** Two rates count as different if their ratio is at least CHANGED, and as the same if it is below UNCHANGED. */
const [CHANGED, UNCHANGED] = [1.4, 1.25];
/** A link counts as full at this fraction of its capacity, since protocol headers take up part of the rest. */
const NEAR = 0.75;
const SATURATED = 0.85;
/** A measurement is too noisy to compare if the upper quartile of its rates exceeds the lower by this factor. */
const ERRATIC = 1.5;

function windowAt(row: Row, fraction: number): number {
  const sorted = row.windows.toSorted((a, b) => a - b);
  return percentile(sorted, fraction);
}

/** The median of a benchmark result's rates, one per timed interval. A mean would be skewed by a single stall. */
export const rateOf = (row: Row) => windowAt(row, 0.5);

const isSame = (ratio: number) => Math.max(ratio, 1 / ratio) < UNCHANGED;
const verdict = (limit: Limit, ...evidence: string[]): Verdict => ({ limit, evidence });

class Evidence {
  readonly row: Row;
  readonly rate: number;

  constructor(readonly findings: Findings) {
    this.row = findings.row;
    this.rate = rateOf(this.row);
  }

  /** Returns the probes that varied one of the `wanted` parameters. `gain` is a probe's rate over the original rate. */
  probes(...wanted: Probe['varied'][]) {
    return this.findings.probes
      .filter(({ varied }) => wanted.includes(varied))
      .map(({ change, row }) => {
        const gain = rateOf(row) / this.rate;
        return { row, gain, text: `${change} gives ${gain.toFixed(2)} times the rate` };
      });
  }

  helping(...wanted: Probe['varied'][]): string | undefined {
    return this.probes(...wanted).find(({ gain }) => gain >= CHANGED)?.text;
  }

  /**
   * Adds up the port speeds at each end, and returns the smaller total. A total well below the measured rate is
   * ignored, since the copies cannot have gone through those ports.
   */
  capacity(field: 'bytesPerSecond' | 'pcieBytesPerSecond'): number | undefined {
    const total = (ports: readonly PortFacts[]) => sum(ports.map((port) => port[field] ?? NaN));
    const totals = namedEnds(this.row.ports).map(([, ports]) => total(ports));
    const credible = totals.filter((it) => it * UNCHANGED > this.rate);
    return credible.length > 0 ? Math.min(...credible) : undefined;
  }

  share(capacity: number, what: string): string {
    return `${formatRate(this.rate)} is ${formatPercent(this.rate / capacity)} of ${what} ${formatRate(capacity)}`;
  }

  get loads(): [where: string, load: Load][] {
    return this.row.load ? namedEnds(this.row.load) : [];
  }

  get busyEventLoop(): string | undefined {
    const [where, load] = this.loads.find(([, { eventLoop }]) => eventLoop >= SATURATED) ?? [];
    return load && `the event loop ${where} was busy ${formatPercent(load.eventLoop)} of the time`;
  }

  get busyThreads(): string | undefined {
    for (const [where, { busiestThread, busy, cores }] of this.loads) {
      if (busiestThread >= SATURATED) return `one thread ${where} was busy ${formatPercent(busiestThread)} of the time`;
      if (busy >= SATURATED * cores) return `the threads ${where} wanted ${busy.toFixed(1)} cores, and have ${cores}`;
    }
    const together = sum(this.loads.map(([, { busy }]) => busy));
    const cores = Math.max(...this.loads.map(([, load]) => load.cores));
    if (!this.findings.sameHost || together < SATURATED * cores) return undefined;
    return `the two processes wanted ${together.toFixed(1)} cores, and have ${cores}`;
  }

  get idleCpus(): string {
    const figures = this.loads.map(([where, load]) => `${formatPercent(load.busiestThread)} of the time ${where}`);
    return `the busiest thread ran ${figures.join(' and ')}`;
  }

  /** Whether a device moves the payload. If so, CPU load says little, since a thread that only polls looks busy. */
  get offloaded(): boolean {
    const { ports, path } = this.row;
    return ports.local.length > 0 || (this.findings.onDevice && path.hostCopies === 0);
  }
}

type Rule = (seen: Evidence) => Verdict | undefined;

const wrongBytes: Rule = ({ row, findings }) =>
  [row, ...findings.probes.map((probe) => probe.row)].every(({ verified }) => verified)
    ? undefined
    : verdict('unknown', 'a copy delivered wrong bytes');

const atCapacity: Rule = (seen) => {
  const { path, ceilingBytesPerSecond } = seen.row;
  const bare = seen.offloaded ? ceilingBytesPerSecond : undefined;
  const bounds: [Limit, number | null | undefined, string][] = [
    ['link', seen.capacity('bytesPerSecond'), "the ports'"],
    ['pcie', seen.capacity('pcieBytesPerSecond'), "the PCIe links'"],
    [path.pcieCrossings ? 'pcie' : 'link', bare, "a bare device copy's"],
  ];
  const reached = bounds.filter(([, capacity]) => capacity && seen.rate >= NEAR * capacity);
  const [limit, capacity, what = ''] = reached.toSorted((a, b) => Number(a[1]) - Number(b[1]))[0] ?? [];
  return limit && verdict(limit, seen.share(Number(capacity), what));
};

const busyEventLoop: Rule = ({ busyEventLoop: busy }) => (busy ? verdict('cpu', busy) : undefined);

const busyThreads: Rule = ({ busyThreads: busy, offloaded, findings }) =>
  busy && !offloaded && !findings.onDevice ? verdict('cpu', busy) : undefined;

/** Reports `unknown` if the rates are too noisy. It must come before the rules that compare rates. */
const tooNoisy: Rule = (seen) => {
  const [drifted] = seen.probes('nothing').filter(({ gain }) => !isSame(gain));
  const erratic = [seen.row, ...seen.findings.probes.map(({ row }) => row)].find(
    (row) => windowAt(row, 0.75) > ERRATIC * windowAt(row, 0.25),
  );
  const reason = drifted?.text ?? (erratic && `a run's windows spread by ${formatPercent(erratic.spread)}`);
  return reason ? verdict('unknown', reason, 'try a longer --duration, or a quieter machine and link') : undefined;
};

const followsGpuThreads: Rule = (seen) => {
  const helping = seen.helping('gpu-threads');
  return helping ? verdict('gpu-occupancy', helping) : undefined;
};

const followsConcurrency: Rule = (seen) => {
  const [threads, depth] = [seen.helping('threads'), seen.helping('depth')];
  if (threads && seen.busyThreads) return verdict('cpu', threads, seen.busyThreads);
  const helping = [depth, threads].filter((text) => text !== undefined);
  return helping.length > 0 ? verdict('concurrency', ...helping) : undefined;
};

const followsSize: Rule = (seen) => {
  const helping = seen.helping('larger');
  if (!helping) return undefined;
  const [smaller] = seen.probes('smaller');
  const others = seen.probes('depth', 'threads', 'gpu-threads');
  if ((smaller && !isSame(smaller.gain * FACTOR)) || others.some(({ gain }) => gain >= UNCHANGED)) return undefined;
  const rate = `${formatCount(seen.row.messagesPerSecond)} messages a second`;
  const evidence = [
    smaller ? `${rate}, and ${formatCount(smaller.row.messagesPerSecond)} at 1/${FACTOR} the size` : rate,
    helping,
    ...others.map(({ text }) => text),
  ];
  const busy = seen.busyThreads;
  if (!busy) return verdict('issue-rate', ...evidence, seen.idleCpus);
  if (seen.probes('threads', 'gpu-threads').length > 0 && seen.offloaded) return verdict('issue-rate', ...evidence);
  return verdict(
    'unknown',
    ...evidence,
    `${busy}, which may be work or waiting: the limit is the issue rate or the CPU`,
  );
};

const followsNothing: Rule = (seen) => {
  const knobs = seen.probes('larger', 'depth', 'threads', 'gpu-threads');
  if (knobs.length === 0 || knobs.some(({ gain }) => gain >= UNCHANGED)) return undefined;
  const flat = knobs.map(({ text }) => text);
  const capacity = seen.capacity('bytesPerSecond');
  const below = capacity ? [seen.share(capacity, "the ports'")] : [];
  const [host] = seen.probes('host');
  const pairings = poorPairings(seen.row.ports);
  if (host && host.gain >= CHANGED) return verdict('pcie', host.text, ...pairings, ...below, ...flat);
  if (!host && capacity && pairings.length > 0) return verdict('pcie', ...pairings, ...below, ...flat);
  if (capacity)
    return verdict('unknown', ...below, ...flat, 'something between the two ports may be slower than they are');
  if (seen.findings.onDevice && !(host && isSame(host.gain))) return undefined;
  const busy = seen.busyThreads;
  if (busy) return seen.offloaded ? undefined : verdict('cpu', busy, ...flat);
  if (!seen.row.load?.remote) return verdict('unknown', ...flat, 'the peer does not say how busy it was');
  return verdict('link', ...flat, ...(host ? [host.text] : []), seen.idleCpus);
};

/** The rules, in order. The first rule that returns a verdict decides. */
const RULES = [
  wrongBytes,
  atCapacity,
  busyEventLoop,
  busyThreads,
  tooNoisy,
  followsGpuThreads,
  followsConcurrency,
  followsSize,
  followsNothing,
];

export function judge(findings: Findings): Verdict {
  const seen = new Evidence(findings);
  for (const rule of RULES) {
    const found = rule(seen);
    if (found) return found;
  }
  return verdict(
    'unknown',
    'the probes match no one limit; two may be close together',
    seen.busyThreads ?? seen.idleCpus,
  );
}
