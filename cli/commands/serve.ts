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
import { printHeading, printLine, printNote, printResult } from '../output.js';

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
      const settings = await loadSettings(configOf(flags));
      const run = async (node: FarbufNode, signal: AbortSignal) => {
        const socket = await offerSocket(node, flags.socket, settings);
        try {
          announce(node, socket, flags, settings);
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
        diagnose: measuring.diagnoser(configOf(flags)),
      });
      // The shutdown was clean, so exit with 0 even if printing failed. Do not wait long for a blocked stdout.
      process.exitCode = 0;
      setTimeout(() => process.exit(), LAST_OUTPUT_MS).unref();
    });
}

/** Keeps the node running if its terminal closes or blocks, since exiting would lose the data that peers put here. */
function outliveTerminal(): void {
  process.on('SIGHUP', () => {});
  for (const stream of [process.stdout, process.stderr]) {
    // Node.js writes to a terminal synchronously, and only this private API can change that.
    if (stream.isTTY) (Reflect.get(stream, '_handle') as { setBlocking(on: boolean): void }).setBlocking(false);
  }
}

/** Returns advice on letting other machines reach this node. If the node is a target, the advice uses its port. */
function howToLetOthersIn(address: string, { target, file }: Settings): string {
  const [first] = target?.addresses ?? [];
  if (target?.addresses.every(({ host }) => LOOPBACK.test(host)))
    return `give the target ${target.name} an address that they can reach, in ${file}`;
  return `serve with --listen 0.0.0.0:${first?.port ?? address.split(':').at(-1)}`;
}

/** Prints a note to stderr. With JSON logging, logs it as a warning instead, so that every line stays valid JSON. */
function remark({ name }: FarbufNode, settings: Settings, text: string): void {
  if (settings.logFormat === 'json') createLogger(settings, name).warn(text);
  else printNote(text);
}

/** Opens the clients' socket. Another node may hold the default path, so a failure is fatal only with `--socket`. */
async function offerSocket(node: FarbufNode, path: string | undefined, settings: Settings) {
  return acceptClients(node, path).catch((error: FarbufError) => {
    if (path !== undefined) throw error;
    remark(node, settings, `Python programs will not use this node: ${error.message}`);
    return undefined;
  });
}

function announce(node: FarbufNode, socket: ClientSocket | undefined, flags: Flags, settings: Settings): void {
  const { name, address = '', url, metricsAddress: metrics } = node;
  const memories = node.memories.map((kind) => kind.name);
  const loopback = LOOPBACK.test(address);
  const text = `${name} is listening on ${address}, with memory ${memories.join(', ')}`;
  printResult(flags, { name, address, url, socket: socket?.path, metrics, memories }, text);
  if (loopback)
    remark(node, settings, `That is loopback only. To let other machines in, ${howToLetOthersIn(address, settings)}`);
  if (flags.json) return;
  if (metrics) printLine(`Its metrics are at http://${metrics}/metrics`);

  printHeading(`On ${loopback ? 'this' : 'the other'} machine:`);
  if (!loopback && !settings.key) printLine(`  ssh ${hostname()} farbuf key show | farbuf key set -`);
  printLine(`  farbuf bench ${url}`);
  printLine(`  farbuf cp FILE ${url}/NAME`);
}
