// Asks every node for its status, and on request measures every link.
import { FarbufError, type Member } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { UsageError } from '../../usage-error.js';
import { markLinks } from './marks.js';
import { measureLinks, measurePairs, type Method } from './measure.js';
import { markPairs } from './pair-marks.js';
import { failureOf, FORMAT, type LinkReport, type NodeReport, type PairReport, type Report } from './report.js';

export const CLUSTER_DEFAULTS = { size: [4 << 10, 64 << 10, 1 << 20, 16 << 20], duration: 0.2 };
const MOST_MEASURED = 256;
const MOST_DIAGNOSED = 32;
/** How many nodes are contacted at once. With more, a large cluster's handshakes could all time out together. */
const AT_ONCE = 64;

export interface ClusterOptions {
  /** The nodes to survey. By default, every target and every node in the directory. */
  nodes?: readonly string[];
  /** Measure every ordered pair of nodes. The options below apply only with this or `pairs`. */
  bench?: boolean;
  /** Measure every pair of GPUs between two nodes, and run doctor on both. `size` then defaults to one large size. */
  pairs?: boolean;
  size?: readonly number[];
  /** How many seconds each size is timed for on each link. */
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
  if (options.pairs && members.length !== 2)
    throw new UsageError('--pairs measures two nodes', 'Name them: farbuf cluster far://A,B --pairs');

  const nodes = await askAll(node, members);
  signal.throwIfAborted();
  const answering = nodes.filter(({ status }) => status);
  const { size, duration: seconds = CLUSTER_DEFAULTS.duration, memory = 'host', transport, onLink } = options;
  const methodFor = (usual: number[]): Method => {
    return { sizes: [...new Set(size ?? usual)].sort((a, b) => a - b), seconds, transport, signal, onLink };
  };
  const links = options.bench ? await measure(node, answering, memory, methodFor(CLUSTER_DEFAULTS.size)) : undefined;
  const pairs = options.pairs && (await checkPairs(node, answering, methodFor(CLUSTER_DEFAULTS.size.slice(-1))));
  return { ...FORMAT, date: new Date().toISOString(), nodes, links, ...(pairs && { pairs }) };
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

/** Runs doctor's checks on a node, stores the warnings and failures in `report.findings`, and returns every check. */
async function diagnose(node: FarbufNode, report: NodeReport) {
  const checks = await node.diagnose(report.node).catch(() => undefined);
  report.findings = checks?.filter(({ status }) => status === 'warning' || status === 'failure');
  return checks;
}

async function checkPairs(node: FarbufNode, nodes: NodeReport[], method: Method): Promise<PairReport[]> {
  const pairs = await measurePairs(node, nodes, method);
  markPairs(nodes, pairs);
  await Promise.all(nodes.map(async (report) => (report.checks = await diagnose(node, report))));
  return pairs;
}

async function measure(node: FarbufNode, nodes: NodeReport[], memory: string, method: Method): Promise<LinkReport[]> {
  const links = await measureLinks(node, nodes, memory, method);
  markLinks(nodes, links);

  // Run doctor on the nodes that have the most links with problems.
  const marked = links.filter(({ marks }) => marks.length > 0);
  const counts = new Map<string, number>();
  for (const name of marked.flatMap(({ from, to }) => [from, to])) counts.set(name, (counts.get(name) ?? 0) + 1);
  const countOf = ({ name }: NodeReport) => counts.get(name) ?? 0;
  const suspects = nodes.filter(countOf).sort((a, b) => countOf(b) - countOf(a));
  await Promise.all(suspects.slice(0, MOST_DIAGNOSED).map((suspect) => diagnose(node, suspect)));
  return links;
}
