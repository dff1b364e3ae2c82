// Sets up a link: both ends open rails between their ports, and keep the rails that pass a test message.
import { FarbufError, z, type LinkSetup, type Logger, type RdmaPath } from '../../plugin.js';
import { addon, type Rail } from './addon.js';
import { address, Attempt, failure, type OpenRail } from './attempt.js';
import { parsed } from './keys.js';
import type { Options } from './options.js';
import { offerOf, pairPorts, portOffer, type Offers } from './pairing.js';
import { PORT_FIX, type Nics } from './ports.js';

const VERSION = 1;

const greeting = z.object({
  version: z.literal(VERSION),
  /** The newest version of the protocol in questions.ts that the sender supports. Older releases omit it. */
  questions: z.int().optional(),
  queuePairs: z.int().min(1),
  ports: z.array(portOffer).max(64),
  problems: z.array(z.string()),
});

export type RailSetup = Pick<LinkSetup, 'role' | 'peer' | 'signal' | 'exchange'>;

export interface Connection extends Offers {
  /** The working rails, in the same order at both ends. */
  readonly rails: readonly OpenRail[];
}

/** Opens one more queue pair on a rail's path. Without `peer`, the queue pair is connected to itself. */
export async function openBeside({ nic, path }: OpenRail, depth: number, peer?: Partial<RdmaPath>): Promise<Rail> {
  const shape = { port: path.port, pkeyIndex: path.pkeyIndex ?? 0, queuePairs: 1, depth, inlineBytes: 0 };
  const opened = await addon().createRail(nic.handle, shape);
  try {
    await addon().connectRail(opened.handle, { ...path, peerQueuePairs: opened.queuePairs, ...peer });
    return opened;
  } catch (error) {
    await addon().closeRail(opened.handle);
    throw error;
  }
}

export async function closeRails(rails: readonly Pick<OpenRail, 'handle'>[]): Promise<void> {
  await Promise.all(rails.map(({ handle }) => addon().closeRail(handle)));
}

/** Runs one step on every rail that has not failed at either end, then exchanges the results with the peer. */
async function step(
  setup: RailSetup,
  attempts: Attempt[],
  work: (attempt: Attempt, index: number) => Promise<void>,
): Promise<void> {
  await Promise.all(attempts.map((attempt, index) => attempt.unlessFailed(() => work(attempt, index))));
  const answer = await setup.exchange(attempts.map((attempt) => attempt.failure ?? null));
  for (const [index, theirs] of parsed(z.array(failure.nullable()).length(attempts.length), answer).entries()) {
    if (theirs) attempts[index]?.failAt(setup.peer.name, theirs);
  }
}

async function plan(setup: RailSetup, nics: Nics, options: Options): Promise<{ attempts: Attempt[]; offers: Offers }> {
  const surveyed = await nics.survey();
  const survey = { ...surveyed, ports: surveyed.ports.slice(0, 64) };
  const { ports, problems } = survey;
  const ours = { version: VERSION, questions: 1, queuePairs: options.queuePairs, ports: ports.map(offerOf), problems };
  const theirs = parsed(greeting, await setup.exchange(ours));
  for (const [where, it] of [
    ['this node', ours],
    [setup.peer.name, theirs],
  ] as const) {
    if (it.ports.length > 0) continue;
    throw new FarbufError('NO_PATH', `${where} has no usable RDMA port (${it.problems.join('; ')})`, { fix: PORT_FIX });
  }
  const pairs =
    setup.role === 'client'
      ? pairPorts(ours.ports, theirs.ports)
      : pairPorts(theirs.ports, ours.ports).map(([a, b]) => [b, a] as const);
  if (pairs.length === 0) {
    throw new FarbufError('NO_PATH', 'the two ends have no RDMA ports of one kind (InfiniBand or RoCE, IPv4 or IPv6)', {
      fix: 'Put both on one fabric, or leave out the option gidIndex',
    });
  }
  const queuePairs = Math.min(ours.queuePairs, theirs.queuePairs);
  const offers = { survey, ours: ours.ports, theirs: theirs.ports, queuePairs, peerAnswers: Boolean(theirs.questions) };
  return { attempts: pairs.map(([here, there]) => new Attempt(offers, options, here, there)), offers };
}

export async function connectRails(setup: RailSetup, nics: Nics, options: Options, log: Logger): Promise<Connection> {
  const { attempts, offers } = await plan(setup, nics, options);
  let proven: Attempt[] = [];
  try {
    await step(setup, attempts, (attempt) => attempt.create());
    const answer = await setup.exchange(attempts.map((attempt) => attempt.address ?? null));
    const addresses = parsed(z.array(z.unknown()), answer);
    const peerOf = (index: number) => parsed(address, addresses[index]);
    await step(setup, attempts, async (attempt, index) => attempt.connect(peerOf(index)));
    await step(setup, attempts, async (attempt, index) => attempt.probe(peerOf(index), setup.signal));
    proven = attempts.filter((attempt) => !attempt.failure);
  } finally {
    await Promise.all(attempts.map((attempt) => attempt.cleanUp(proven.includes(attempt))));
  }

  const failures = attempts.flatMap((attempt) => attempt.failure ?? []);
  const reasons = failures.map(({ reason }) => reason).join('; ');
  if (proven.length === 0) throw new FarbufError('NO_PATH', reasons, { fix: failures[0]?.fix });
  if (failures.length > 0)
    log.warn(`verbs to ${setup.peer.name} uses ${proven.length} of ${attempts.length} ports: ${reasons}`);
  for (const { label } of proven) log.debug(`verbs to ${setup.peer.name}: ${label}`);
  return { ...offers, rails: proven.map((attempt) => attempt.opened()) };
}
