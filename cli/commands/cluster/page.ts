import { formatSize, measuring } from '../../../index.js';
import { markup, shortened, table, type Markup } from '../../page/markup.js';
import { colourAt, legend, page, section } from '../../page/page.js';
import { plot, type Series } from '../../page/plot.js';
import { NODE_HEAD, nodeRow, summaryOf, troublesOf } from './rows.js';
import { BAD, describeLink, topology } from './topology.js';

const { formatRate, formatTime, indexOf, median } = measuring;

const MOST_WITH_FIGURES = 12;
/** A plot draws at most this many links that have a problem, and at most this many that have none. */
const MOST_LINES = 100;

function heatMap(links: readonly measuring.LinkReport[]): Markup {
  const names = [...new Set(links.map(({ from }) => from))];
  const between = indexOf(links);
  const fastest = links.reduce((most, { bytesPerSecond = 0 }) => Math.max(most, bytesPerSecond), 1);
  const dense = names.length > MOST_WITH_FIGURES;
  const cell = (link?: measuring.LinkReport) => {
    if (!link) return markup`<td></td>`;
    const { bytesPerSecond = 0, p50Us = 0, path, marks } = link;
    const lightness = 96 - (58 * bytesPerSecond) / fastest;
    const figures = path
      ? markup`<b>${formatRate(bytesPerSecond)}</b><small>${path.transport}, ${formatTime(p50Us)}</small>`
      : 'failed';
    return markup`<td class="link${marks.length > 0 && ' marked'}" title="${describeLink(link)}"
style="background:hsl(207 62% ${lightness}%);color:${lightness < 55 ? '#fff' : '#10161c'}">${!dense && figures}</td>`;
  };
  const head = (name: string) => markup`<th title="${name}">${shortened(name, 12)}</th>`;
  const rows = names.map((from) => markup`<tr>${head(from)}${names.map((to) => cell(between(from, to)))}</tr>`);
  const largest = links.find(({ verified }) => verified)?.sizes.at(-1)?.size;
  return markup`<div class="scroll"><table class="heat${dense && ' dense'}"><tr><th></th>${names.map(head)}</tr>${rows}</table></div>
<p class="faint">Each row writes to each column${largest && `, ${formatSize(largest)} at a time; darker is faster. The time is that of an 8-byte write`}.</p>`;
}

function plotOf(links: readonly measuring.LinkReport[], colour: string): Markup {
  const lines = (marked: boolean): Series[] =>
    links
      .filter(({ marks }) => marks.length > 0 === marked)
      .slice(0, MOST_LINES)
      .map(({ from, to, sizes }) => ({
        label: `${from} → ${to}`,
        colour: marked ? BAD : colour,
        faint: true,
        points: sizes,
      }));
  const points = (links[0]?.sizes ?? []).map(({ size }, index) => ({
    size,
    bytesPerSecond: median(links.map(({ sizes }) => sizes[index]?.bytesPerSecond ?? 0)),
  }));
  const keys = [
    { label: 'median', colour: 'var(--text)' },
    { label: 'a link', colour },
    { label: 'a marked link', colour: BAD },
  ] as const;
  return markup`${plot([...lines(false), ...lines(true), { ...keys[0], points }])}${legend(keys)}`;
}

export function clusterPage(report: measuring.ClusterReport): string {
  const { nodes, links = [], date } = report;
  const transports = [...new Set(links.flatMap(({ path }) => path?.transport ?? []))];
  const colours = new Map(transports.map((transport, index) => [transport, colourAt(index)]));
  const sections: Markup[] = [];
  if (links.length > 0)
    sections.push(section('Topology', topology(nodes, links, colours)), section('Links', heatMap(links), 'double'));

  const troubles = troublesOf(report).map(
    ({ kind, where, reason, fix }) =>
      markup`<p class="trouble"><span class="bad">${kind}</span> ${where}<br><span class="faint">${reason}${fix && `. ${fix}`}</span></p>`,
  );
  if (troubles.length > 0) sections.push(section('What to look at', markup`${troubles}`));
  for (const [transport, colour] of colours) {
    const own = links.filter(({ path }) => path?.transport === transport);
    sections.push(section(`Bandwidth against size: ${transport}`, plotOf(own, colour)));
  }
  sections.push(section('Nodes', table(NODE_HEAD, nodes.map(nodeRow)), 'wide'));
  return page('farbuf cluster', summaryOf(report), date, sections);
}
