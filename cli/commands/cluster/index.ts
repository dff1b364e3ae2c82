import type { Command } from 'commander';
import { asUsage, measuring, nodesIn, parseUrl, UsageError } from '../../../index.js';
import { defineCommand, parsedBy, seconds, withNode, type CommonFlags } from '../../command.js';
import { writerTo } from '../../output-file.js';
import { printJson } from '../../output.js';
import { parseSizes } from '../bench/sizes.js';
import { clusterPage } from './page.js';
import { printReport } from './print.js';

const MOST_SECONDS = 60;
const SIZES = '4KiB,64KiB,1MiB,16MiB';
const SECONDS = measuring.CLUSTER_DEFAULTS.duration;

type Flags = CommonFlags & measuring.ClusterOptions & { html?: string };

function showProgress(done: number, total: number): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${done < total ? `${done} of ${total} links` : ''}`);
}

export function cluster(program: Command): void {
  defineCommand(
    program,
    'cluster',
    'show every node, and measure every link',
    'farbuf cluster --bench --html cluster.html',
  )
    .argument('[url]', 'far://A,B,C (default: every target, and every node in the directory)')
    .option('--bench', 'measure path, bandwidth and latency for every ordered pair')
    .option('--html <file>', 'also write a page with the topology, a heat map and plots')
    .option('--size <sizes>', `sizes to measure (default: ${SIZES})`, parsedBy(parseSizes))
    .option('--duration <seconds>', `time for each size of each link (default: ${SECONDS})`, seconds)
    .option('--memory <kind>', 'the memory at both ends (default: host)')
    .option('--transport <name>', 'use this transport or fail')
    .action(async (url: string | undefined, flags: Flags) => {
      const stray = (['size', 'duration', 'memory', 'transport'] as const).find((name) => flags[name] !== undefined);
      if (stray && !flags.bench) throw new UsageError(`--${stray} applies only with --bench`);
      if ((flags.duration ?? 0) > MOST_SECONDS) throw new UsageError(`--duration is at most ${MOST_SECONDS} seconds`);
      const chosen = url === undefined ? undefined : asUsage(() => nodesIn(parseUrl(url).node));
      const write = flags.html === undefined ? undefined : await writerTo(flags.html);
      const report = await withNode(flags, (node, signal) =>
        measuring.surveyCluster(node, { ...flags, nodes: chosen, signal, onLink: showProgress }),
      );
      if (flags.json) printJson(report);
      else printReport(report);
      await write?.(clusterPage(report));
      if ([...report.nodes, ...(report.links ?? [])].some(({ error }) => error)) process.exitCode = 1;
    });
}
