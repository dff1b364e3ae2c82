import { formatSize, measuring, type files } from '../../../index.js';
import { plural, printFailure, printJson, printLine, printNote, printTable } from '../../output.js';

const { formatRate } = measuring;

const count = (list: readonly unknown[]) => plural(list.length, 'file');

export function report(result: files.FileCopyResult, json?: boolean): void {
  const { destination, bytes, seconds, memory, verified, path, files, room, deleted = [] } = result;
  // With the destination `-`, stdout carries the file's bytes, so the report goes to stderr.
  const print = destination === '-' ? printNote : printLine;
  if (json) return destination === '-' ? printNote(JSON.stringify(result)) : printJson(result);
  const place = memory ? `${destination} (${result.memories?.join(' and ') ?? memory})` : destination;
  const skipped = files?.filter((file) => file.skipped) ?? [];
  if (room && files)
    printTable(
      [
        ...files.map((file) => [file.skipped ? 'skip' : 'copy', formatSize(file.size), file.name]),
        ...deleted.map((name) => ['delete', '', name]),
      ],
      [1],
    );
  const removed = deleted.length > 0 ? `; ${room ? 'would delete' : 'deleted'} ${deleted.length}` : '';
  if (skipped.length === files?.length)
    return print(`Nothing to copy: ${place} already has the ${count(files)}${removed}`);

  const what = `${files ? `${count(files.filter((file) => !file.skipped))}, ` : ''}${formatSize(bytes)} to ${place}`;
  const rest = skipped.length > 0 ? `; skipped ${count(skipped)} already there` : '';
  if (room) {
    const fits = room.free === null ? '' : `, using ${formatSize(room.needed)} of ${formatSize(room.free)} free`;
    return print(`Would copy ${what}${fits}${removed}`);
  }
  const saved = path && result.wireBytes < bytes;
  const compressed = saved && `${path.codec ? 'compressed to' : 'sent as'} ${formatSize(result.wireBytes)}`;
  const how = [
    formatRate(bytes / seconds),
    path && `over ${path.transport}`,
    compressed,
    verified && 'verified',
  ].filter(Boolean);
  print(`${what} in ${seconds.toFixed(2)} s, ${how.join(', ')}${rest}${removed}`);
}

/** Prints the result of a copy to several nodes. Sets the exit code to 1 unless every node has every file. */
export function reportMany(result: files.ManyResult, json?: boolean): void {
  const { bytes, seconds, nodes, sentBySource, dryRun } = result;
  const done = nodes.filter(({ error }) => !error);
  if (json) printJson(result);
  else if (done.length > 0) {
    const how = ({ from, path }: (typeof done)[number]) =>
      path ? [`from ${from}`, `over ${path.transport}`] : ['', ''];
    const counts = ({ files, unchanged, deleted }: (typeof done)[number]) =>
      files === undefined
        ? []
        : [`${plural(files, 'file')}, ${unchanged} unchanged${deleted ? `, ${deleted.length} deleted` : ''}`];
    if (dryRun) printTable(done.flatMap(({ node, deleted = [] }) => deleted.map((name) => [node, 'delete', name])));
    printTable(
      done.map((it) => [it.node, formatSize(it.bytes), it.memory ?? '', ...counts(it), ...how(it)]),
      [1],
    );
    const reach = `${formatSize(bytes)} to ${done.length} of ${nodes.length} nodes`;
    const rate = bytes > 0 ? `, ${formatRate(bytes / seconds)}` : '';
    if (dryRun) printLine(`Would copy ${reach}`);
    else printLine(`${reach} in ${seconds.toFixed(2)} s${rate}, verified; the source sent ${formatSize(sentBySource)}`);
  }
  for (const { node, error, skipped } of nodes) {
    if (skipped && !error) printNote(`Nothing was sent to ${node}, since ${skipped}.`);
    if (error) printFailure(`${node} was passed over`, { ...error, reason: error.message });
  }
}
