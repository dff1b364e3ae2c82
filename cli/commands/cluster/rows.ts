// Table rows and summaries, used by both the terminal output and the HTML page.
import { formatSize, measuring, type NodeStatus } from '../../../index.js';
import { plural } from '../../output.js';

const { groupBy, groupMarks } = measuring;

export const NODE_HEAD = ['node', 'address', 'version', 'GPUs', 'free for peers', 'shares', 'peers', 'keys'];

function gpusOf({ gpus }: NodeStatus): string {
  const models = groupBy(gpus, ({ model, memoryBytes }) => `${model} ${formatSize(memoryBytes)}`);
  return [...models].map(([name, { length }]) => `${length} × ${name}`).join(', ') || '-';
}

/** Formats a node's free memory. Devices of one type, such as cuda:0 to cuda:7, are added up. */
function roomOf({ memories }: NodeStatus): string {
  const sums = new Map<string, number>();
  for (const { name, room } of memories) {
    const sort = name.replace(/:\d+$/, '');
    if (room !== null) sums.set(sort, (sums.get(sort) ?? 0) + room);
  }
  return [...sums].map(([sort, room]) => `${sort} ${formatSize(room)}`).join(', ');
}

export function nodeRow({ name, addresses: [address = '-'], status }: measuring.NodeReport): string[] {
  if (!status) return [name, address, 'no answer', ...NODE_HEAD.slice(3).map(() => '-')];
  const { count, bytes } = status.shares;
  const shares = count > 0 ? `${count}, ${formatSize(bytes)}` : '-';
  const version = status.draining ? `${status.version}, draining` : status.version;
  const peers = String(status.peers - 1); // leaves out this command's own connection
  return [name, address, version, gpusOf(status), roomOf(status), shares, peers, status.keys.join(' ')];
}

export function summaryOf({ nodes, pairs, links = pairs }: measuring.ClusterReport): string {
  const silent = nodes.filter(({ status }) => !status).length;
  const marked = links?.filter(({ marks }) => marks.length > 0).length;
  const ofNodes = `${plural(nodes.length, 'node')}${silent > 0 ? `, ${silent} not answering` : ''}`;
  return links ? `${ofNodes}; ${plural(links.length, pairs ? 'pair' : 'link')}, ${marked || 'none'} marked` : ofNodes;
}

interface Trouble {
  readonly kind: string;
  /** The links or nodes that have this problem. */
  readonly where: string;
  readonly reason: string;
  readonly fix?: string;
}

export function troublesOf({ nodes, links = [], pairs = [] }: measuring.ClusterReport): Trouble[] {
  return [...groupMarks([...links, ...pairs]), ...nodeTroubles(nodes)];
}

/** Lists the problems of nodes, as opposed to links. Nodes with the same problem share one entry. */
function nodeTroubles(nodes: readonly measuring.NodeReport[]): Trouble[] {
  const all = nodes.flatMap(({ name: where, error, findings = [] }): Trouble[] => [
    ...findings.map(({ name, evidence, fix }) => {
      return { kind: 'doctor', where, reason: `${name}: ${evidence.replace(/\s*\n\s*/g, '; ')}`, fix };
    }),
    ...(error ? [{ kind: 'no answer', where, reason: error.message, fix: error.fix }] : []),
  ]);
  const groups = [...groupBy(all, ({ reason }) => reason).values()];
  return groups.map((group) => ({ ...group[0]!, where: group.map(({ where }) => where).join(', ') }));
}
