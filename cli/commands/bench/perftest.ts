// `farbuf bench --perftest`: interoperates with the RDMA perftest tools (ib_write_bw and so on), and uses their flags.
import { Argument, Option, type Command } from 'commander';
import {
  FarbufError,
  loadSettings,
  parseSize,
  perftest,
  UsageError,
  type PerftestOptions,
  type PerftestRow,
} from '../../../index.js';
import { configOf, parsedBy, type CommonFlags } from '../../command.js';
import { printJson, printLine, printNote } from '../../output.js';
import { defineMode } from './modes.js';

const TESTS = ['write_bw', 'read_bw', 'write_lat'] as const;
const COLUMN_WIDTH = 19;

type Numeric =
  | 'port'
  | 'ibPort'
  | 'gidIndex'
  | 'mtu'
  | 'size'
  | 'iters'
  | 'duration'
  | 'qp'
  | 'txDepth'
  | 'inline_size'
  | 'outs'
  | 'qpTimeout'
  | 'sl'
  | 'tclass';

interface Flags extends CommonFlags, Partial<Record<Numeric, number>> {
  listen?: string;
  ibDev?: string;
  all?: boolean;
  bidirectional?: boolean;
  noPeak?: boolean;
  report_gbits?: boolean;
}

const number = parsedBy((text) => {
  if (!/^\d+$/.test(text)) throw new Error('Give a whole number.');
  return Number(text);
});

export function registerPerftest(program: Command): void {
  const description = "be the client or the server of perftest's ib_write_bw, ib_read_bw or ib_write_lat";
  defineMode(program, '--perftest', description, 'farbuf bench --perftest write_bw -s 65536 10.0.0.2')
    .addArgument(new Argument('<test>', 'the same at both ends, as are its flags').choices(TESTS))
    .argument('[server]', 'the host to connect to')
    .option('--listen <host>', 'be the server, on this address, for one run; any client may connect')
    .option('-p, --port <port>', 'TCP port (default: 18515)', number)
    .option('-d, --ib-dev <device>', 'RDMA device (default: the first that is up)')
    .option('-i, --ib-port <port>', "the device's port", number)
    .option('-x, --gid-index <index>', 'GID (default: a routable RoCE v2 one)', number)
    .option('-m, --mtu <bytes>', 'largest packet (default: the active MTU)', number)
    .addOption(new Option('-c, --connection <type>', 'connection type').choices(['RC']))
    .option('-s, --size <bytes>', 'message size (default: 65536, or 2 for latency)', parsedBy(parseSize))
    .option('-a, --all', 'every size from 2 bytes to 8 MiB')
    .option('-n, --iters <count>', 'messages for each queue pair (default: 5000 for write_bw, else 1000)', number)
    .option('-D, --duration <seconds>', 'run for this long instead', number)
    .option('-q, --qp <count>', 'queue pairs (default: 1)', number)
    .option('-t, --tx-depth <count>', 'messages in flight on each (default: 128)', number)
    .option('-b, --bidirectional', 'both ends send, and the sum is printed')
    .option('-I, --inline_size <bytes>', 'largest message to send inline', number)
    .option('-o, --outs <count>', "reads in flight (default: the device's most)", number)
    .option('-u, --qp-timeout <power>', 'resend after 4.096 µs times two to this power', number)
    .option('-S, --sl <level>', 'service level', number)
    .option('--tclass <class>', 'traffic class', number)
    .option('-N, --noPeak', 'print no peak')
    .option('-F, --CPU-freq', 'no effect: times come from the monotonic clock')
    .option('--report_gbits', 'Gb/s instead of MB/s')
    .action(run);
}

/** Returns the rc file's options for the verbs plugin, overridden by the flags. */
async function verbsOptions(flags: Flags): Promise<PerftestOptions['verbs']> {
  const { ibDev, ibPort, gidIndex, mtu, qpTimeout: ackTimeout, sl: serviceLevel, tclass: trafficClass } = flags;
  if (ibPort !== undefined && ibPort !== 1 && !ibDev) throw new UsageError('-i needs a device', 'Add -d DEVICE');
  const devices = ibDev && [ibPort === undefined ? ibDev : `${ibDev}:${ibPort}`];
  const given = Object.entries({ devices, gidIndex, mtu, ackTimeout, serviceLevel, trafficClass });
  const { plugins } = await loadSettings(configOf(flags));
  const configured = plugins?.find(({ use }) => use === 'verbs')?.options as object | undefined;
  return { ...configured, ...Object.fromEntries(given.filter(([, value]) => value !== undefined)) };
}

/** Returns a row's cells, keyed by perftest's column headings. */
function columnsOf(row: PerftestRow, unit: string): Record<string, string> {
  const counts = { '#bytes': String(row.size), '#iterations': String(row.iterations) };
  if ('peak' in row) {
    // Like perftest, use more decimals for very small values.
    const decimals = unit === 'Gb/sec' && row.average < 0.1 ? 6 : 2;
    return {
      ...counts,
      [`BW peak[${unit}]`]: row.peak.toFixed(decimals),
      [`BW average[${unit}]`]: row.average.toFixed(decimals),
      'MsgRate[Mpps]': row.messageRate.toFixed(6),
    };
  }
  return {
    ...counts,
    't_min[usec]': row.min.toFixed(2),
    't_max[usec]': row.max.toFixed(2),
    't_typical[usec]': row.typical.toFixed(2),
    't_avg[usec]': row.average.toFixed(2),
    't_stdev[usec]': row.stdev.toFixed(2),
    '99% percentile[usec]': row.p99.toFixed(2),
    '99.9% percentile[usec]': row.p999.toFixed(2),
  };
}

async function run(test: (typeof TESTS)[number], server: string | undefined, flags: Flags): Promise<void> {
  const host = server ?? flags.listen;
  if (host === undefined || (server !== undefined && flags.listen !== undefined)) {
    throw new UsageError(
      'give either a server to connect to, or --listen with an address of this machine',
      'This protocol has no authentication, so no address is assumed',
    );
  }
  const unit = flags.report_gbits ? 'Gb/sec' : 'MB/sec';
  const rows: PerftestRow[] = [];
  const onRow = (measured: PerftestRow) => {
    const row = flags.noPeak && 'peak' in measured ? { ...measured, peak: 0 } : measured;
    rows.push(row);
    if (flags.json) return;
    const columns = columnsOf(row, unit);
    const widths = Object.keys(columns).map(({ length }) => Math.max(COLUMN_WIDTH, length));
    const lineOf = (cells: string[]) => ` ${cells.map((cell, at) => cell.padEnd(widths[at]!)).join(' ')}`.trimEnd();
    if (rows.length === 1) printLine(lineOf(Object.keys(columns)));
    printLine(lineOf(Object.values(columns)));
  };
  await perftest({
    test,
    role: server === undefined ? 'server' : 'client',
    host,
    port: flags.port,
    verbs: await verbsOptions(flags),
    size: flags.all ? 'all' : flags.size,
    iterations: flags.iters,
    seconds: flags.duration,
    queuePairs: flags.qp,
    depth: flags.txDepth,
    inlineBytes: flags.inline_size,
    reads: flags.outs,
    bothWays: flags.bidirectional,
    gigabits: flags.report_gbits,
    onListening: (port) => printNote(`Waiting for one client on ${host} port ${port}`),
    onConnected: printNote,
    onRow,
  }).catch((error: unknown) => {
    throw error instanceof FarbufError && error.code === 'INVALID' ? new UsageError(error.reason, error.fix) : error;
  });
  if (flags.json) printJson({ test, unit: test === 'write_lat' ? 'usec' : unit, rows });
}
