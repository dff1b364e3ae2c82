// One end of a perftest run. The protocol has no authentication, so only a scratch buffer is ever exposed.
import { randomInt } from 'node:crypto';
import { FarbufError, z } from '../../../plugin.js';
import { addon, listDevices, type Rail, type RailKeys, type Workload } from '../addon.js';
import { closeRails } from '../connect.js';
import { explained } from '../failures.js';
import { localTable } from '../keys.js';
import { options as pluginOptions } from '../options.js';
import { formatGid, Nics, PORT_FIX, type Port } from '../ports.js';
import { deregister, registerScratch, type Scratch, type Stretch } from '../registration.js';
import { bandwidthOf, latenciesOf, type Latencies } from './figures.js';
import { decodeKeys, encodeKeys, Wire, type KeyBlock, type Report } from './wire.js';

const ALL_SIZES = Array.from({ length: 23 }, (_, power) => 2 << power);

const schema = z.strictObject({
  test: z.enum(['write_bw', 'read_bw', 'write_lat']),
  /** A client connects to `host`, and a server listens on it. */
  role: z.enum(['client', 'server']),
  host: z.string().min(1),
  port: z.int().min(0).max(65535).default(18515),
  /** The verbs plugin's options. The test runs on the first usable port that they allow. */
  verbs: pluginOptions.prefault({}),
  size: z
    .int()
    .min(1)
    .max(2 ** 30)
    .or(z.literal('all'))
    .optional(),
  iterations: z.int().min(5).max(1e8).optional(),
  seconds: z.number().positive().max(86400).optional(),
  queuePairs: z.int().min(1).max(256).default(1),
  depth: z.int().min(1).max(15000).default(128),
  inlineBytes: z.int().min(0).max(1024).optional(),
  reads: z.int().min(1).optional(),
  bothWays: z.boolean().default(false),
  /** Reports bandwidth in Gb/s (10^9 bits) instead of MB/s (2^20 bytes). */
  gigabits: z.boolean().default(false),
});

type Plan = z.output<typeof schema>;
export type PerftestRow = Report | Latencies;
export type PerftestOptions = z.input<typeof schema> & {
  onListening?(port: number): void;
  onConnected?(path: string): void;
  onRow?(row: PerftestRow): void;
};

function planOf(given: unknown): Plan {
  const { data: plan, error } = schema.safeParse(given);
  if (!plan)
    throw new FarbufError(
      'INVALID',
      error.issues.map(({ path, message }) => `${path.join('.')}: ${message}`).join('; '),
    );
  const conflict = [
    plan.test === 'write_lat' &&
      (plan.seconds || plan.bothWays || plan.queuePairs > 1) &&
      'write_lat runs one way, on one queue pair, for a number of iterations',
    plan.size === 'all' &&
      (plan.seconds || plan.bothWays) &&
      'a run of all sizes goes one way, for a number of iterations',
    plan.seconds && plan.iterations && 'give a duration or a number of iterations, not both',
  ].find(Boolean);
  if (conflict) throw new FarbufError('INVALID', conflict);
  return plan;
}

/** Runs once, as the client or the server of perftest's `ib_write_bw`, `ib_read_bw` or `ib_write_lat`. */
export async function perftest({ onListening, onConnected, onRow, ...given }: PerftestOptions): Promise<PerftestRow[]> {
  const plan = planOf(given);
  const { ports, problems } = await new Nics(await listDevices(), plan.verbs).survey();
  if (!ports[0])
    throw new FarbufError('NO_PATH', `there is no usable RDMA port (${problems.join('; ')})`, { fix: PORT_FIX });
  const wire = await (plan.role === 'client'
    ? Wire.dial(plan.host, plan.port)
    : Wire.accept(plan.host, plan.port, onListening));
  const run = new Run(plan, ports[0], wire);
  const rows: PerftestRow[] = [];
  try {
    const path = await run.connect();
    onConnected?.(path);
    for await (const row of plan.test === 'write_lat' ? run.latency() : run.bandwidth()) {
      rows.push(row);
      onRow?.(row);
    }
    await wire.close({ linger: true });
    return rows;
  } catch (error) {
    throw explained(error, error instanceof FarbufError ? error.code : 'INTERNAL');
  } finally {
    await wire.close();
    await run.close();
  }
}

class Run {
  readonly #sizes: readonly number[];
  readonly #rails: Rail[] = [];
  readonly #railKeys: RailKeys[] = [];
  readonly #buffers: Scratch[] = [];
  #barrier: Buffer = Buffer.alloc(0);

  constructor(
    private readonly plan: Plan,
    private readonly port: Port,
    private readonly wire: Wire,
  ) {
    this.#sizes = plan.size === 'all' ? ALL_SIZES : [plan.size ?? (plan.test === 'write_lat' ? 2 : 65536)];
  }

  /** Connects the queue pairs to the other end's, and returns a line that names the two ports and the MTU. */
  async connect(): Promise<string> {
    const { plan, port, wire } = this;
    const { nic, usable } = port;
    const [gid] = usable;
    const { mtu, cycle } = await wire.greet(port.mtu);
    const room = Math.max(cycle, ...this.#sizes);
    const exposed = (await this.#buffer(room, plan.test === 'read_bw' ? 'read' : 'write')).stretches[0] as Stretch;
    const own = await this.#buffer(room, 'destination');
    const global = port.ethernet || plan.verbs.gidIndex !== undefined;
    const reads = plan.test === 'read_bw' ? Math.min(plan.reads ?? Infinity, nic.reads) : 1;
    const inlineBytes = plan.inlineBytes ?? (plan.test === 'write_lat' ? 220 : 0);
    const shape = { port: port.number, pkeyIndex: plan.verbs.pkeyIndex, queuePairs: 1, inlineBytes };
    const place = { lid: port.lid, gid: global ? gid.bytes : undefined, key: exposed.remoteKey, address: exposed.iova };

    // Create the queue pairs separately, since perftest exchanges an address and a sequence number for each.
    const ours: KeyBlock[] = [];
    while (ours.length < plan.queuePairs) {
      const rail = await addon().createRail(nic.handle, { ...shape, depth: Math.max(plan.depth, 2) });
      this.#rails.push(rail);
      ours.push({ ...place, reads, queuePair: rail.queuePairs[0] as number, sequence: randomInt(2 ** 24) });
    }
    this.#barrier = encodeKeys(ours[0] as KeyBlock);
    if (plan.test === 'write_lat') await wire.swap(this.#barrier);
    const theirs: KeyBlock[] = [];
    for (const block of ours) theirs.push(decodeKeys(await wire.swap(encodeKeys(block))));

    const name = (it?: KeyBlock) => (it?.gid ? formatGid(it.gid) : `LID ${it?.lid}`);
    const label = `${port.name} at ${name(ours[0])} to ${name(theirs[0])}, MTU ${mtu}`;
    for (const [rail, peer] of theirs.entries()) {
      await addon().connectRail((this.#rails[rail] as Rail).handle, {
        ...plan.verbs,
        label,
        peerQueuePairs: [peer.queuePair],
        sequence: (ours[rail] as KeyBlock).sequence,
        peerSequence: peer.sequence,
        peerLid: peer.lid,
        peerGid: peer.gid ?? Buffer.alloc(16),
        gidIndex: global ? gid.index : -1,
        mtu,
        reads: Math.max(1, Math.min(reads, peer.reads)),
      });
      const remote = BigUint64Array.of(peer.address, BigInt(room), BigInt(peer.key));
      this.#railKeys.push({ rail, local: localTable([own.span], [own]), remote });
    }
    for (const block of ours) await wire.swap(encodeKeys(block));
    await wire.swap(this.#barrier);
    return label;
  }

  async *bandwidth(): AsyncGenerator<Report> {
    const { plan, wire } = this;
    const rails = this.#rails.map(({ handle }) => handle);
    let ours: Report = { size: 0, iterations: 0, peak: 0, average: 0, messageRate: 0 };
    if (plan.bothWays) await wire.swap(this.#barrier);
    for (const size of wire.isClient || plan.bothWays ? this.#sizes : []) {
      const timings = await addon().measureBandwidth(rails, this.#railKeys, this.#workload(size));
      ours = bandwidthOf(timings, size, plan.gigabits ? 1e9 / 8 : 2 ** 20);
      if (!plan.bothWays) yield ours;
    }
    if (!plan.bothWays) await wire.swap(this.#barrier, { patient: true });
    const theirs = await wire.swapReport(ours);
    await wire.swap(this.#barrier);
    const sum = (field: keyof Report) => ours[field] + theirs[field];
    if (plan.bothWays) yield { ...ours, peak: sum('peak'), average: sum('average'), messageRate: sum('messageRate') };
    else if (!wire.isClient) yield theirs;
  }

  async *latency(): AsyncGenerator<Latencies> {
    const [rail, keys] = [this.#rails[0] as Rail, this.#railKeys[0] as RailKeys];
    const inbox = this.#buffers[0]?.address as bigint;
    for (const size of this.#sizes) {
      const timings = await addon().measureLatency(rail.handle, keys, inbox, !this.wire.isClient, this.#workload(size));
      yield latenciesOf(timings, size);
    }
  }

  async close(): Promise<void> {
    await closeRails(this.#rails);
    await Promise.all(this.#buffers.map(deregister));
  }

  #workload(size: number): Workload {
    const { test, seconds = 0, iterations = test === 'write_bw' ? 5000 : 1000, queuePairs, depth } = this.plan;
    return { writes: test !== 'read_bw', size, messages: seconds ? 0 : iterations * queuePairs, seconds, depth };
  }

  async #buffer(size: number, use: 'read' | 'write' | 'destination') {
    const registered = await registerScratch(this.port.nic, size, use);
    this.#buffers.push(registered);
    return registered;
  }
}
