// Both ends open rails between their ports, and keep those that carry a test message.
import { randomFillSync, randomInt } from 'node:crypto';
import { FarbufError, messageOf, z, type LinkSetup, type Logger, type RdmaPath } from '../../plugin.js';
import { addon, type RailHandle } from './addon.js';
import { explained, GID_FIX } from './failures.js';
import { forPeer, localTable, parsed, remoteStretches, remoteTable } from './keys.js';
import type { Options } from './options.js';
import { offerOf, pairPorts, portOffer, type End } from './pairing.js';
import { formatGid, PORT_FIX, type Nic, type Nics } from './ports.js';
import { deregister, register, scratch, STRICT_HOST, type Registered } from './registration.js';

const VERSION = 1;
const QUEUE_DEPTH = 256;
const INLINE_BYTES = 220;
/** The test message spans several full packets, to detect a network that drops only large ones. */
const PROBE_BYTES = 16384;

const greeting = z.object({
  version: z.literal(VERSION),
  queuePairs: z.int().min(1),
  ports: z.array(portOffer).max(64),
  problems: z.array(z.string()),
});
const address = z.object({ queuePairs: z.array(z.uint32()), sequence: z.uint32(), inbox: remoteStretches });
const failure = z.object({ reason: z.string(), fix: z.string().optional() });

type RailSetup = Pick<LinkSetup, 'role' | 'peer' | 'signal' | 'exchange'>;

export interface OpenRail {
  readonly handle: RailHandle;
  readonly nic: Nic;
  readonly path: RdmaPath;
}

/** An attempt to open one rail. It stops at its first failure. */
class Attempt {
  failure?: z.infer<typeof failure>;
  rail?: RailHandle;
  path?: RdmaPath;
  address?: z.infer<typeof address>;
  readonly label: string;
  readonly #inbox = scratch(PROBE_BYTES);
  readonly #outbox = scratch(2 * PROBE_BYTES);
  readonly #registered: Registered[] = [];

  constructor(
    readonly nic: Nic,
    private readonly ours: End,
    private readonly theirs: End,
  ) {
    const name = ({ port, gid }: End) => `${port.name} at ${formatGid(Buffer.from(gid.hex, 'hex'))}`;
    this.label = `${name(ours)} to ${name(theirs)}, MTU ${this.#mtu}`;
  }

  get #mtu(): number {
    return Math.min(this.ours.port.mtu, this.theirs.port.mtu);
  }

  get #port(): number {
    return Number(this.ours.port.name.split(':').at(-1));
  }

  async create(queuePairs: number, pkeyIndex: number): Promise<void> {
    const rail = await addon().createRail(this.nic.handle, {
      port: this.#port,
      pkeyIndex,
      queuePairs,
      depth: QUEUE_DEPTH,
      inlineBytes: INLINE_BYTES,
    });
    this.rail = rail.handle;
    const inbox = await register(this.nic, this.#inbox.span, 'write', STRICT_HOST);
    this.#registered.push(inbox);
    this.address = { queuePairs: rail.queuePairs, sequence: randomInt(2 ** 24), inbox: forPeer(inbox.stretches) };
  }

  connect(
    peer: z.infer<typeof address>,
    { pkeyIndex, serviceLevel, trafficClass, ackTimeout }: Options,
  ): Promise<void> {
    const { ours, theirs } = this;
    this.path = {
      label: this.label,
      port: this.#port,
      ethernet: ours.gid.type !== 'IB',
      peerQueuePairs: peer.queuePairs,
      sequence: this.address?.sequence ?? 0,
      peerSequence: peer.sequence,
      peerLid: theirs.port.lid,
      peerGid: Buffer.from(theirs.gid.hex, 'hex'),
      gidIndex: ours.port.global || theirs.port.global ? ours.gid.index : -1,
      mtu: this.#mtu,
      reads: Math.min(ours.port.reads, theirs.port.reads),
      pkeyIndex,
      serviceLevel,
      trafficClass,
      ackTimeout,
    };
    return addon().connectRail(this.rail as RailHandle, this.path);
  }

  /** Writes random bytes to the peer and reads them back. The NIC gives up by itself if no answer comes. */
  async probe(peer: z.infer<typeof address>, signal: AbortSignal): Promise<void> {
    const { bytes, span } = this.#outbox;
    const outbox = await register(this.nic, span, 'destination', STRICT_HOST);
    this.#registered.push(outbox);
    const railKeys = [{ rail: 0, local: localTable([span], [outbox]), remote: remoteTable(peer.inbox) }];
    const sent = randomFillSync(bytes.subarray(0, PROBE_BYTES));
    const pump = addon().startPump([this.rail as RailHandle], () => {});
    const sever = () => addon().sever(pump, `no answer came (${this.label})`);
    signal.addEventListener('abort', sever);
    try {
      for (const writes of [true, false]) {
        const [local, remote] = [
          Float64Array.of(writes ? 0 : PROBE_BYTES, PROBE_BYTES),
          Float64Array.of(0, PROBE_BYTES),
        ];
        await addon().submit(pump, { writes, localIsHost: true, local, remote, railKeys }).done;
      }
      if (!sent.equals(bytes.subarray(PROBE_BYTES))) throw new Error(`it came back changed (${this.label})`);
    } catch (error) {
      throw new FarbufError('NO_PATH', `a test message of ${PROBE_BYTES} bytes failed: ${messageOf(error)}`, {
        fix: GID_FIX,
      });
    } finally {
      signal.removeEventListener('abort', sever);
      await addon().stopPump(pump);
    }
  }

  async cleanUp(keepRail: boolean): Promise<void> {
    if (this.rail && !keepRail) await addon().closeRail(this.rail);
    await Promise.all(this.#registered.map(deregister));
  }
}

/** Runs one step on every rail that has not failed at either end, then exchanges the results with the peer. */
async function step(
  setup: RailSetup,
  attempts: Attempt[],
  work: (attempt: Attempt, index: number) => Promise<void>,
): Promise<void> {
  const note = (attempt: Attempt) => (error: unknown) => {
    const { reason, fix } = explained(error, 'NO_PATH');
    attempt.failure = { reason, fix };
  };
  await Promise.all(attempts.map((attempt, index) => attempt.failure ?? work(attempt, index).catch(note(attempt))));
  const answer = await setup.exchange(attempts.map((attempt) => attempt.failure ?? null));
  for (const [index, theirs] of parsed(z.array(failure.nullable()).length(attempts.length), answer).entries()) {
    if (theirs)
      (attempts[index] as Attempt).failure ??= { ...theirs, reason: `at ${setup.peer.name}, ${theirs.reason}` };
  }
}

async function plan(
  setup: RailSetup,
  nics: Nics,
  options: Options,
): Promise<{ attempts: Attempt[]; queuePairs: number }> {
  const { ports, problems } = await nics.survey();
  const ours = { version: VERSION, queuePairs: options.queuePairs, ports: ports.slice(0, 64).map(offerOf), problems };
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
  const attempts = pairs.map(
    ([here, there]) => new Attempt(ports[ours.ports.indexOf(here.port)]?.nic as Nic, here, there),
  );
  return { attempts, queuePairs: Math.min(ours.queuePairs, theirs.queuePairs) };
}

/** Returns the working rails, in the same order at both ends. */
export async function connectRails(setup: RailSetup, nics: Nics, options: Options, log: Logger): Promise<OpenRail[]> {
  const { attempts, queuePairs } = await plan(setup, nics, options);
  let proven: Attempt[] = [];
  try {
    await step(setup, attempts, (attempt) => attempt.create(queuePairs, options.pkeyIndex));
    const addresses = parsed(
      z.array(z.unknown()),
      await setup.exchange(attempts.map((attempt) => attempt.address ?? null)),
    );
    await step(setup, attempts, async (attempt, index) => attempt.connect(parsed(address, addresses[index]), options));
    await step(setup, attempts, async (attempt, index) =>
      attempt.probe(parsed(address, addresses[index]), setup.signal),
    );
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
  return proven.map(({ rail, nic, path }) => ({ handle: rail as RailHandle, nic, path: path as RdmaPath }));
}
