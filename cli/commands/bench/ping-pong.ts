// `farbuf bench --ping-pong`: times signals between two GPU kernels on different nodes, with no CPU in between.
import type { Command } from 'commander';
import { measuring, UsageError } from '../../../index.js';
import { nodeUrl, wholeNumber, withNode, type CommonFlags } from '../../command.js';
import { printJson, printResult, printTable, printWarning } from '../../output.js';
import { addDeviceFlags, checkDevices, pinToNuma, pluginOptionsFor, type DeviceFlags } from './devices.js';
import { defineMode } from './modes.js';
import { printUnsteady, spreadCell } from './report.js';

const { BENCH_DEFAULTS, formatTime, LEAST_ROUNDS, MOST_ROUNDS } = measuring;

interface Flags extends CommonFlags, DeviceFlags {
  listen?: string;
  rounds: number;
  transport?: string;
}

export function registerPingPong(program: Command): void {
  const description = 'time a signal from a kernel on this GPU to a kernel on another';
  const command = defineMode(program, '--ping-pong', description, 'farbuf bench --ping-pong far://spark:7401')
    .argument('[url]', 'far://HOST:PORT of the end that listens')
    .option('--listen <host:port>', 'be the end that answers, for one run')
    .option('--rounds <count>', 'round trips to time', wholeNumber(MOST_ROUNDS, LEAST_ROUNDS), 1000)
    .option('--transport <name>', 'one that kernels post on');
  addDeviceFlags(command).action(run);
}

async function run(url: string | undefined, flags: Flags): Promise<void> {
  if ((url === undefined) === (flags.listen === undefined))
    throw new UsageError('give either a URL or --listen', 'Start one end with --listen HOST:PORT, then the other');
  const remote = url === undefined ? undefined : nodeUrl(url);
  pinToNuma(flags);
  await withNode(
    flags,
    async (node, signal) => {
      const options = {
        memory: checkDevices(node, flags),
        transport: flags.transport,
        signal,
        onWarning: printWarning,
      };
      if (remote) return present(await measuring.startPingPong(node, remote, flags.rounds, options), flags);
      const { name, address } = node;
      const onReady = () => printResult(flags, { name, address }, `${name} is waiting for ping-pong on ${address}`);
      await measuring.answerPingPong(node, onReady, options);
    },
    { listen: flags.listen ?? false, ...measuring.overriding(pluginOptionsFor(flags)) },
  );
}

function present(report: measuring.PingPongReport, flags: Flags): void {
  if (flags.json) return printJson(report);
  const { kernels, cpu } = report;
  const cells = (row: typeof cpu) => [formatTime(row.p50Us), formatTime(row.p99Us), spreadCell(row)];
  printTable(
    [
      ['path', '8 bytes', 'p50', 'p99', 'spread'],
      [kernels.transport, 'kernel to kernel, half a round trip', ...cells(kernels)],
      [cpu.transport, 'posted by the CPU, call to completion', ...cells(cpu)],
    ],
    [2, 3, 4],
  );
  if (kernels.unsteady || cpu.unsteady)
    printUnsteady(BENCH_DEFAULTS.tolerance / 100, kernels.unsteady ? 'Try more --rounds' : 'Try again');
}
