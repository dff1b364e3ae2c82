// Attaches a `Mark` (a problem and its reason) to each link that failed, fell back to a slower transport or is slow.
import { groupBy, isFailure, type Rejection } from '../../../core/index.js';
import { formatRate } from '../figures.js';
import { indexOf, type LinkReport, type Mark, type NodeReport, type PairReport } from './report.js';

/** A link is slow if its rate is under this fraction of the median for similar links, or of the reverse link's rate. */
export const POOR = 0.5;

/** The median. Of two middle values it takes the higher, so it stays a normal rate even if half the links are slow. */
export const median = (values: readonly number[]) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? 0;

export const rateOf = (link: LinkReport) => link.bytesPerSecond ?? 0;

const pluginWith = (transport: string, { status }: NodeReport) =>
  status?.plugins.find(({ available, transports }) => available && transports.includes(transport));

export function markLinks(nodes: readonly NodeReport[], links: readonly LinkReport[]): void {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const between = indexOf(links);
  const endsOf = ({ from, to }: LinkReport) => [from, to].flatMap((name) => byName.get(name) ?? []);
  const measured = links.filter(({ verified }) => verified);
  // Compare only links that use the same transport. Never compare a link within a machine with one between machines.
  const classOf = (link: LinkReport) =>
    `${link.path?.transport} ${new Set(endsOf(link).map(({ status }) => status?.machine)).size}`;
  const usual = new Map([...groupBy(measured, classOf)].map(([key, group]) => [key, median(group.map(rateOf))]));
  const isSlow = (link: LinkReport) => rateOf(link) < POOR * (usual.get(classOf(link)) ?? 0);
  const sides = { from: groupBy(measured, ({ from }) => from), to: groupBy(measured, ({ to }) => to) };

  const slowness = (link: LinkReport): Mark => {
    const against = `where ${link.path?.transport} links here do ${formatRate(usual.get(classOf(link)) ?? 0)}`;
    for (const side of ['from', 'to'] as const) {
      const group = sides[side].get(link[side]) ?? [];
      if (group.length < 2 || !group.every(isSlow)) continue;
      return {
        kind: 'slow',
        reason: `every link ${side} ${link[side]} does about ${formatRate(median(group.map(rateOf)))}, ${against}`,
        fix: `Look at the port, the cable and the load of ${link[side]}`,
      };
    }
    return {
      kind: 'slow',
      reason: `it does ${formatRate(rateOf(link))}, ${against}`,
      fix: `On ${link.from}, "farbuf bench far://${byName.get(link.to)?.node} --explain" names the limit`,
    };
  };

  for (const link of links) {
    const marks: Mark[] = (link.marks = marksOfPath(link, nodes));
    if (!link.path) continue;
    if (isSlow(link)) marks.push(slowness(link));
    const back = between(link.to, link.from);
    if (back && rateOf(link) < POOR * rateOf(back))
      marks.push({ kind: 'lopsided', reason: 'the other direction is more than twice as fast' });
  }
}

/** Lists a link's problems: it failed, fell back to a slower transport, or used NICs far from its memory. */
export function marksOfPath(link: LinkReport, nodes: readonly NodeReport[]): Mark[] {
  const { error, path } = link;
  if (error) return [{ kind: 'failed', reason: error.message, fix: error.fix }];
  const ends = [link.from, link.to].flatMap((end) => nodes.find(({ name }) => name === end) ?? []);
  const marks = path?.rejected.flatMap((it) => fallback(it, link, ends, nodes) ?? []) ?? [];
  const { reason, fix } = path?.placement ?? {};
  return reason ? [...marks, { kind: 'detour', reason, fix }] : marks;
}

/** Reports a problem if a faster transport failed on this link, or one end lacks a transport that most nodes have. */
function fallback(
  rejection: Rejection,
  link: LinkReport,
  ends: NodeReport[],
  nodes: readonly NodeReport[],
): Mark | undefined {
  const { transport, reason, fix } = rejection;
  const instead = `${link.path?.transport} in place of ${transport}`;
  if (isFailure(rejection)) return { kind: 'fallen back', reason: `${instead}, since ${reason}`, fix };
  const lacking = ends.find((end) => !pluginWith(transport, end));
  const providers = lacking ? nodes.flatMap((node) => pluginWith(transport, node) ?? []) : [];
  if (!lacking || providers.length * 2 <= nodes.length) return undefined;
  const plugin = providers[0]?.name;
  const there = lacking.status?.plugins.find(({ name }) => name === plugin);
  return {
    kind: 'fallen back',
    reason: `${instead}, since on ${lacking.name} ${there?.reason ?? `the plugin ${plugin} does not provide it`}`,
    fix: there?.fix ?? (there ? `Run "farbuf doctor" on ${lacking.name}` : `Add ${plugin} to its plugins`),
  };
}

/** Lists each distinct problem once, with the links that have it. */
export function groupMarks(links: readonly (LinkReport & Partial<PairReport>)[]): (Mark & { where: string })[] {
  const all = links.flatMap((link) => link.marks.map((mark) => ({ mark, link })));
  return [...groupBy(all, ({ mark }) => JSON.stringify(mark)).values()].map((group) => {
    const names = group
      .slice(0, 8)
      .map(({ link }) => [link.from, link.fromMemory, '→', link.to, link.toMemory].filter(Boolean).join(' '));
    const more = group.length > names.length ? ` and ${group.length - names.length} more` : '';
    return { ...(group[0]?.mark as Mark), where: names.join(', ') + more };
  });
}
