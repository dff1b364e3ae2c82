import { formatSize, type measuring } from '../../../index.js';
import { markup, table } from '../../page/markup.js';
import { colourAt, legend, page, section } from '../../page/page.js';
import { plot, type Series } from '../../page/plot.js';
import { FIGURES, figureCells, workCells } from './report.js';

/** Results that differ only in size form one plot line. A dashed line shows the baseline without farbuf's protocol. */
function seriesOf(rows: readonly measuring.Row[]): Series[] {
  const labelOf = (row: measuring.Row) =>
    `${workCells(row)[0]}${row.pageSize ? `, pages of ${formatSize(row.pageSize)}` : ''}`;
  return [...new Set(rows.map(labelOf))].flatMap((label, index) => {
    const [points, colour] = [rows.filter((row) => labelOf(row) === label), colourAt(index)];
    const ceilings = points.flatMap(({ size, ceilingBytesPerSecond: rate }) =>
      rate ? { size, bytesPerSecond: rate } : [],
    );
    return [
      { label, colour, points },
      { label: `${label}: baseline`, colour, points: ceilings, dashed: true, faint: true },
    ];
  });
}

export function benchPage({ peer, date, command, environment, rows }: measuring.BenchReport): string {
  const timed = rows.filter(({ verified, copies }) => verified && copies > 0);
  const plots = [...new Set(timed.map(({ path }) => path.transport))].map((transport) => {
    const series = seriesOf(timed.filter(({ path }) => path.transport === transport));
    const hasCeiling = series.some(({ dashed, points }) => dashed && points.length > 0);
    const note = hasCeiling && markup`<p class="faint">Faint marks are the same bytes without farbuf's protocol.</p>`;
    const keys = legend(series.filter(({ dashed }) => !dashed));
    return section(`Bandwidth against size: ${transport}`, markup`${plot(series)}${keys}${note}`);
  });
  const cells = rows.map((row) => [
    row.path.transport,
    ...workCells(row),
    ...figureCells(row),
    row.verified ? 'yes' : markup`<span class="bad">NO</span>`,
  ]);
  const sections = [...plots, section('Rows', table(['path', 'work', 'size', ...FIGURES, 'verified'], cells), 'wide')];

  const rejected = rows[0]?.path.rejected.map(({ transport, reason, fix }) => [transport, reason, fix]) ?? [];
  if (rejected.length > 0) sections.push(section('Faster, but not used', table(['path', 'reason', 'fix'], rejected)));
  const { local, remote } = environment;
  const facts = Object.keys({ ...local, ...remote }).map((name) => [name, local[name], remote?.[name]]);
  sections.push(section('Environment', table(['', 'here', peer], facts)));
  return page('farbuf bench', command.join(' '), date, sections);
}
