// Draws the nodes on a circle, with a line between each pair.
import { measuring } from '../../../index.js';
import { markup, shortened, type Markup } from '../../page/markup.js';
import { legend } from '../../page/page.js';

const { formatRate, indexOf } = measuring;

const [WIDTH, HEIGHT, RADIUS] = [440, 360, 138];
/** Above this many nodes, only pairs with a problem get a line, to keep the picture readable. */
const MOST_FOR_ALL_LINES = 24;
const MOST_LABELS = 40;

export const BAD = 'var(--bad)';

export function describeLink({ from, to, path, bytesPerSecond = 0, marks }: measuring.LinkReport): string {
  const figures = path ? `${formatRate(bytesPerSecond)} over ${path.transport}` : 'no bytes';
  return [`${from} → ${to}: ${figures}`, ...marks.map(({ kind, reason }) => `${kind}: ${reason}`)].join('; ');
}

export function topology(
  nodes: readonly measuring.NodeReport[],
  links: readonly measuring.LinkReport[],
  colours: Map<string, string>,
): Markup {
  const between = indexOf(links);
  const fastest = links.reduce((most, { bytesPerSecond = 0 }) => Math.max(most, bytesPerSecond), 1);
  const crowded = nodes.length > MOST_FOR_ALL_LINES;
  const at = (index: number, radius = RADIUS) => {
    const angle = (2 * Math.PI * index) / nodes.length;
    return { x: WIDTH / 2 + radius * Math.sin(angle), y: HEIGHT / 2 - radius * Math.cos(angle) };
  };

  const pairs = nodes.flatMap((a, i) =>
    nodes.slice(0, i).flatMap((b, j) => {
      const both = [between(a.name, b.name), between(b.name, a.name)].filter((link) => link !== undefined);
      const marked = both.some(({ marks }) => marks.length > 0);
      if (both.length === 0 || (crowded && !marked)) return [];
      const slower = Math.min(...both.map(({ bytesPerSecond = 0 }) => bytesPerSecond));
      const colour = marked ? BAD : colours.get(both[0]?.path?.transport ?? '');
      const line = markup`<line class="pair" x1="${at(i).x}" y1="${at(i).y}" x2="${at(j).x}" y2="${at(j).y}" stroke="${colour}"
stroke-width="${1.2 + (1.6 * slower) / fastest}" opacity="${marked ? 0.95 : 0.45}" stroke-dasharray="${marked ? '5 4' : 'none'}">
<title>${both.map(describeLink).join(' | ')}</title></line>`;
      return [{ marked, line }];
    }),
  );
  const dots = nodes.map(({ name, status }, index) => {
    const [{ x, y }, label] = [at(index), at(index, RADIUS + 17)];
    const anchor = Math.abs(x - WIDTH / 2) < 8 ? 'middle' : x > WIDTH / 2 ? 'start' : 'end';
    const text = markup`<text class="name" x="${label.x}" y="${label.y + 4}" text-anchor="${anchor}">${shortened(name, 9)}</text>`;
    return markup`<g class="node"><title>${name}</title><circle cx="${x}" cy="${y}" r="${crowded ? 3 : 8}" stroke-width="2"
fill="${status ? 'var(--text)' : 'var(--card)'}" stroke="${status ? 'var(--card)' : BAD}"/>${nodes.length <= MOST_LABELS && text}</g>`;
  });
  const lines = pairs.sort((a, b) => Number(a.marked) - Number(b.marked)).map(({ line }) => line);
  const keys = crowded ? [] : [...colours].map(([label, colour]) => ({ label, colour }));
  return markup`<svg class="topology" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="Topology">${lines}${dots}</svg>
${legend([...keys, { label: crowded ? 'marked (other pairs are not drawn)' : 'marked', colour: BAD }])}`;
}
