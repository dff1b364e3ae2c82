// Asks every node for its status, and on request measures every link.
import { FarbufError, type Member } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { UsageError } from '../../usage-error.js';
import { markLinks } from './marks.js';
import { measureLinks } from './measure.js';
import { failureOf, FORMAT, type LinkReport, type NodeReport, type Report } from './report.js';

export const CLUSTER_DEFAULTS = { size: [4 << 10, 64 << 10, 1 << 20, 16 << 20], duration: 0.2 };
const MOST_MEASURED = 256;
const MOST_DIAGNOSED = 32;
/** The most handshakes to run at once. With more, a large cluster's handshakes could all time out together. */
const AT_ONCE = 64;

export interface ClusterOptions {
  /** The nodes to survey. By default, every target and every node in the directory. */
  nodes?: readonly string[];
  /** Measure every ordered pair. The options below apply only then. */
  bench?: boolean;
  size?: readonly number[];
  /** Seconds for each size of each link. */
  duration?: number;
  memory?: string;
  transport?: string;
  signal?: AbortSignal;
  onLink?(done: number, total: number): void;
}

export async function surveyCluster(node: FarbufNode, options: ClusterOptions = {}): Promise<Report> {
  const { nodes: chosen, signal = new AbortController().signal } = options;
  const known = await node.members().catch((error) => (chosen ? [] : Promise.reject(error)));
  const members = chosen?.map((name) => known.find((it) => it.name === name) ?? { name, addresses: [name] }) ?? known;
  if (members.length === 0)
    throw new FarbufError('NOT_FOUND', 'no node is known', {
      fix: 'Add targets or a directory to the rc file, or name some: farbuf cluster far://A,B',
    });
  if (options.bench && members.length > MOST_MEASURED)
    throw new UsageError(`--bench measures at most ${MOST_MEASURED} nodes`, 'Name some: farbuf cluster far://A,B,C');

  const nodes = await askAll(node, members);
  signal.throwIfAborted();
  const links = options.bench
    ? await measure(
        node,
        nodes.filter(({ status }) => status),
        options,
        signal,
      )
    : undefined;
  return { ...FORMAT, date: new Date().toISOString(), nodes, links };
}

async function askAll(node: FarbufNode, members: readonly Member[]): Promise<NodeReport[]> {
  const answers: Omit<NodeReport, 'name'>[] = [];
  const queue = members.entries();
  const ask = async () => {
    for (const [index, { name, addresses }] of queue) {
      const answer = await node.status(name).then(
        (status) => ({ status }),
        (error) => ({ error: failureOf(error) }),
      );
      answers[index] = { node: name, addresses, ...answer };
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, ask));
  const taken = new Set<string>();
  return answers.map((answer) => {
    const own = answer.status?.name ?? answer.node;
    const name = taken.has(own) ? `${own} (${answer.node})` : own;
    taken.add(name);
    return { name, ...answer };
  });
}

async function measure(
  node: FarbufNode,
  nodes: NodeReport[],
  options: ClusterOptions,
  signal: AbortSignal,
): Promise<LinkReport[]> {
  const links = await measureLinks(node, nodes, {
    sizes: [...new Set(options.size ?? CLUSTER_DEFAULTS.size)].sort((a, b) => a - b),
    seconds: options.duration ?? CLUSTER_DEFAULTS.duration,
    memory: options.memory ?? 'host',
    transport: options.transport,
    signal,
    onLink: options.onLink,
  });
  markLinks(nodes, links);

  // Doctor runs on the nodes that most marked links have in common.
  const marked = links.filter(({ marks }) => marks.length > 0);
  const counts = new Map<string, number>();
  for (const name of marked.flatMap(({ from, to }) => [from, to])) counts.set(name, (counts.get(name) ?? 0) + 1);
  const countOf = ({ name }: NodeReport) => counts.get(name) ?? 0;
  const suspects = nodes.filter(countOf).sort((a, b) => countOf(b) - countOf(a));
  const diagnosing = suspects.slice(0, MOST_DIAGNOSED).map(async (suspect) => {
    const findings = await node.diagnose(suspect.node).catch(() => undefined);
    suspect.findings = findings?.filter(({ status }) => status === 'warning' || status === 'failure');
  });
  await Promise.all(diagnosing);
  return links;
}
