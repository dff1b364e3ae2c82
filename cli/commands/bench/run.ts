import { bench, measuring } from '../../../index.js';
import { interruptible, nodeUrl, type CommonFlags } from '../../command.js';
import { saverTo, writerTo } from '../../output-file.js';
import { printJson, printNote, printWarning } from '../../output.js';
import { checkDevices, pinToNuma, pluginOptionsFor, type DeviceFlags } from './devices.js';
import { benchPage } from './page.js';
import { printComparison, printRows } from './report.js';

type Flags = CommonFlags & DeviceFlags & measuring.BenchOptions & { save?: string; compare?: string; html?: string };

export async function runBench(url: string | undefined, flags: Flags): Promise<void> {
  const peer = url === undefined ? undefined : nodeUrl(url);
  const saved = flags.compare === undefined ? undefined : await measuring.readSaved(flags.compare);
  const save = flags.save === undefined ? undefined : await saverTo(flags.save);
  const writePage = flags.html === undefined ? undefined : await writerTo(flags.html);
  pinToNuma(flags);
  const report = await interruptible((signal) =>
    bench({
      ...flags,
      peer,
      saved,
      signal,
      pluginOptions: pluginOptionsFor(flags),
      defaultMemory: (node) => checkDevices(node, flags),
      onWarning: printWarning,
    }),
  );
  const probes = report.rows.flatMap(({ explanation }) => explanation?.probes ?? []);
  const verified = [...report.rows, ...probes.map(({ row }) => row)].every((row) => row.verified);
  const comparison = saved && verified ? measuring.compare(saved, report, report.tolerance) : undefined;
  if (flags.json) printJson({ ...report, comparison });
  else {
    printRows(report.rows, report.tolerance);
    if (comparison) printComparison(comparison);
  }
  if (verified) await save?.(report);
  else if (save || saved) printNote('A copy delivered wrong bytes, so this run is neither saved nor compared.');
  if (!verified || comparison?.regressed) process.exitCode = 1;
  await writePage?.(benchPage(report));
}
