// The ping-pong benchmark: GPU kernels on two nodes signal each other in turn, with no CPU in between.
import { on } from 'node:events';
import * as z from 'zod';
import { deferred, FarbufError, hasCode, orUndefined } from '../../../core/index.js';
import type { FarbufNode } from '../../node.js';
import { UsageError } from '../../usage-error.js';
import { measure } from './measure.js';
import { MOST_ROUNDS, Player, SHARE, summarizeRounds } from './player.js';
import { BENCH_DEFAULTS, warner } from './run.js';

export const LEAST_ROUNDS = 10;
const { duration: seconds, windows } = BENCH_DEFAULTS;
const tolerance = BENCH_DEFAULTS.tolerance / 100;
const FINISHED = 'finished';

const challenge = z.object({ pingPong: z.literal(1), rounds: z.int().min(LEAST_ROUNDS).max(MOST_ROUNDS) });

export interface PingPongOptions {
  /** The GPU memory to use. By default, the first GPU's. */
  memory?: string;
  /** The transport to use. It must let GPU kernels post writes themselves. */
  transport?: string;
  signal: AbortSignal;
  onWarning?(text: string): void;
}

export type PingPongReport = Awaited<ReturnType<typeof startPingPong>>;

const kernelTransport = ({ transports }: FarbufNode) => transports.find(({ channels }) => channels);

function playerOn(
  node: FarbufNode,
  { memory = node.plugins.flatMap(({ gpus }) => gpus)[0], transport }: PingPongOptions,
): Promise<Player> {
  if (node.transports.some(({ name, channels }) => name === transport && !channels))
    throw new UsageError(`kernels cannot post on ${transport}`, 'Leave out the transport');
  if (memory) return Player.on(node, memory);
  throw new FarbufError('UNAVAILABLE', 'ping-pong needs a GPU at each end, and this node has none', {
    fix: '"farbuf doctor" says why. "farbuf bench --latency" times any memory',
  });
}

export async function startPingPong(node: FarbufNode, url: string, rounds: number, options: PingPongOptions) {
  const { signal } = options;
  const player = await playerOn(node, options);
  const transport = kernelTransport(node)?.postedByCpu;
  const theirs = await node.lookup(`${url}/${SHARE}`).catch((error: unknown) => {
    if (!(hasCode(error, 'NOT_FOUND') && error.peer)) throw error;
    throw new FarbufError('NOT_FOUND', 'it is not waiting for ping-pong', {
      peer: error.peer,
      fix: 'Run "farbuf bench --ping-pong --listen HOST:PORT" there',
    });
  });
  const peer = await node.describe(url);
  const { warn, warnings } = warner(options.onWarning);
  if (peer.sameHost && theirs.memory === player.memory)
    warn(`both ends use ${player.memory} of one machine, so the kernels may only be timing their turns on it`);

  // Measure CPU-posted writes first. `measure` also checks that bytes arrive, and warns if GPU and NIC are far apart.
  const { p50Us, p99Us, spread, unsteady, verified, path } = await measure(
    node,
    url,
    { op: 'write', size: 8, depth: 1, memory: player.memory, remoteMemory: theirs.memory, transport },
    { seconds, windows, tolerance, doublings: 0, ceiling: false, warn },
  );
  if (!verified)
    throw new FarbufError('DEVICE', `a copy over ${path.transport} delivered wrong bytes`, {
      fix: 'Run farbuf doctor',
    });

  const finished = peerFinished(node, peer.name, signal, FINISHED);
  await node.notify(url, JSON.stringify({ pingPong: 1, rounds }));
  const played = await player.play(theirs, rounds, true, signal);
  const kernels = summarizeRounds(await player.roundTrips(rounds), windows);
  await finished;
  return {
    peer: peer.name,
    rounds,
    kernels: { transport: played.transport, ...kernels, unsteady: kernels.spread > tolerance },
    cpu: { transport: path.transport, p50Us, p99Us, spread, unsteady },
    warnings: [...warnings],
  };
}

/** Waits for one peer to call `startPingPong`, and answers that peer's signals until the benchmark ends. */
export async function answerPingPong(node: FarbufNode, onReady: () => void, options: PingPongOptions): Promise<void> {
  const { signal } = options;
  const player = await playerOn(node, options);
  onReady();
  for await (const [{ peer, data }] of on(node, 'notify', { signal })) {
    const rounds = orUndefined(() => challenge.parse(JSON.parse(data.toString())).rounds);
    if (!rounds) {
      options.onWarning?.(`${peer} sent something other than this version's ping-pong`);
      continue;
    }
    const finished = peerFinished(node, peer, signal);
    await player.play(await node.lookup(`far://${peer}/${SHARE}`), rounds, false, signal);
    await node.notify(peer, FINISHED);
    return finished;
  }
}

/** Resolves when the peer disconnects or sends `message`. Closing our node sooner could fail the peer's last write. */
function peerFinished(node: FarbufNode, name: string, signal: AbortSignal, message?: string): Promise<void> {
  const { promise, resolve, reject } = deferred();
  if (signal.aborted) reject(signal.reason);
  node.on('peerLost', ({ peer }) => peer === name && resolve());
  node.on('notify', ({ peer, data }) => peer === name && data.toString() === message && resolve());
  signal.addEventListener('abort', () => reject(signal.reason));
  return promise;
}
