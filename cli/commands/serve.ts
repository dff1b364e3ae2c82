import { once } from 'node:events';
import { hostname } from 'node:os';
import type { Command } from 'commander';
import {
  acceptClients,
  createLogger,
  loadSettings,
  measuring,
  type ClientSocket,
  type FarbufError,
  type FarbufNode,
  type Settings,
} from '../../index.js';
import { configOf, defineCommand, withNode, type CommonFlags } from '../command.js';
import { printJson, printLine, printNote } from '../output.js';

const { diagnoser } = measuring;

const LAST_OUTPUT_MS = 1000;
const LOOPBACK = /^(127\.|\[?::1(\]|$)|localhost$)/;

interface Flags extends CommonFlags {
  listen?: string;
  name?: string;
  metrics?: string | true;
  socket?: string;
  store?: string;
}

export function serve(program: Command): void {
  defineCommand(program, 'serve', 'run a node that peers can copy to and from', 'farbuf serve --listen 0.0.0.0:7400')
    .option('--listen <host:port>', "where to listen (default: the target's address, else 127.0.0.1:7400)")
    .option('--name <name>', 'the name of a node that is no target (default with a directory: the host name)')
    .option(
      '--socket <path>',
      "the Unix socket for this user's Python programs (default: FARBUF_SOCKET, else one for each user)",
    )
    .option('--metrics [port]', 'serve Prometheus metrics on loopback (default: 9474), or on HOST:PORT')
    .option('--store <folder>', 'offer this folder\'s files, and the kind of memory "disk"')
    .action(async (flags: Flags) => {
      outliveTerminal();
      const run = async (node: FarbufNode, signal: AbortSignal) => {
        const socket = await offerSocket(node, flags);
        try {
          await announce(node, socket, flags);
          if (!signal.aborted) await once(signal, 'abort');
        } finally {
          await socket?.close();
        }
      };
      await withNode(flags, run, {
        serve: true,
        listen: flags.listen,
        name: flags.name,
        store: flags.store,
        metrics: flags.metrics,
        drains: true,
        diagnose: diagnoser(configOf(flags)),
      });
      // The node has stopped as asked, whatever became of its output. A stalled reader must not keep the process.
      process.exitCode = 0;
      setTimeout(() => process.exit(), LAST_OUTPUT_MS).unref();
    });
}

/** A node holds its peers' data, so a terminal that closes or stops reading must neither end nor freeze it. */
function outliveTerminal(): void {
  process.on('SIGHUP', () => {});
  for (const stream of [process.stdout, process.stderr]) {
    // Node writes to a terminal synchronously, and has no public way to change that.
    if (stream.isTTY) (Reflect.get(stream, '_handle') as { setBlocking(on: boolean): void }).setBlocking(false);
  }
}

/** Peers look for a target at its address in the rc file, so the advice keeps that port. */
function howToLetOthersIn(address: string, { target, file }: Settings): string {
  const [first] = target?.addresses ?? [];
  if (target?.addresses.every(({ host }) => LOOPBACK.test(host)))
    return `give the target ${target.name} an address that they can reach, in ${file}`;
  return `serve with --listen 0.0.0.0:${first?.port ?? address.split(':').at(-1)}`;
}

/** A log of JSON lines stays one. */
async function remark(name: string, flags: Flags, text: string): Promise<void> {
  const settings = await loadSettings(configOf(flags));
  if (settings.logFormat === 'json') createLogger(settings, name).warn(text);
  else printNote(text);
}

/** Fail only if the socket was asked for. A second node on one machine runs without one. */
async function offerSocket(node: FarbufNode, flags: Flags): Promise<ClientSocket | undefined> {
  const { socket } = flags;
  try {
    return await acceptClients(node, socket);
  } catch (error) {
    if (socket !== undefined) throw error;
    await remark(node.name, flags, `Python programs will not use this node: ${(error as FarbufError).message}`);
    return undefined;
  }
}

async function announce(
  { name, address = '', url, memories, metricsAddress: metrics }: FarbufNode,
  socket: ClientSocket | undefined,
  flags: Flags,
): Promise<void> {
  const settings = await loadSettings(configOf(flags));
  const loopback = LOOPBACK.test(address);
  if (flags.json)
    printJson({ name, address, url, socket: socket?.path, metrics, memories: memories.map((kind) => kind.name) });
  else printLine(`${name} is listening on ${address}, with memory ${memories.map((kind) => kind.name).join(', ')}`);
  if (loopback)
    await remark(
      name,
      flags,
      `That is loopback only. To let other machines in, ${howToLetOthersIn(address, settings)}`,
    );
  if (flags.json) return;
  if (metrics) printLine(`Its metrics are at http://${metrics}/metrics`);

  printLine();
  printLine(`On ${loopback ? 'this' : 'the other'} machine:`);
  if (!loopback && !settings.key) printLine(`  ssh ${hostname()} farbuf key show | farbuf key set -`);
  printLine(`  farbuf bench ${url}`);
  printLine(`  farbuf cp FILE ${url}/NAME`);
}
