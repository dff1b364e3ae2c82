// Opens one rail, which is a connection between a local port and one of the peer's, and sends it a test message.
import { randomFillSync, randomInt } from 'node:crypto';
import { FarbufError, messageOf, z, type RdmaPath } from '../../plugin.js';
import { addon, type RailHandle } from './addon.js';
import { explained, GID_FIX } from './failures.js';
import { forPeer, localTable, remoteStretches, remoteTable } from './keys.js';
import type { Options } from './options.js';
import type { End, Offers } from './pairing.js';
import { formatGid, type Nic, type Port } from './ports.js';
import { deregister, registerScratch, type Scratch } from './registration.js';

const QUEUE_DEPTH = 256;
const INLINE_BYTES = 220;
/** The test message spans several full packets, to detect a network that drops only large ones. */
const PROBE_BYTES = 16384;

export const address = z.object({ queuePairs: z.array(z.uint32()), sequence: z.uint32(), inbox: remoteStretches });
export const failure = z.object({ reason: z.string(), fix: z.string().optional() });
export type Failure = z.infer<typeof failure>;

export interface OpenRail {
  readonly handle: RailHandle;
  readonly nic: Nic;
  readonly path: RdmaPath;
  /** The rail's local and remote ports, as indices into `Offers.ours` and `Offers.theirs`. */
  readonly ours: number;
  readonly theirs: number;
}

/** An attempt to open one rail. It stops at its first failure. */
export class Attempt {
  failure?: Failure;
  rail?: RailHandle;
  path?: RdmaPath;
  address?: z.infer<typeof address>;
  readonly label: string;
  readonly #port: Port;
  readonly #buffers: Scratch[] = [];

  constructor(
    private readonly offers: Offers,
    private readonly options: Options,
    private readonly ours: End,
    private readonly theirs: End,
  ) {
    this.#port = offers.survey.ports[offers.ours.indexOf(ours.port)] as Port;
    const name = ({ port, gid }: End) => `${port.name} at ${formatGid(Buffer.from(gid.hex, 'hex'))}`;
    this.label = `${name(ours)} to ${name(theirs)}, MTU ${this.#mtu}`;
  }

  get #mtu(): number {
    return Math.min(this.ours.port.mtu, this.theirs.port.mtu);
  }

  /** Runs `step` unless an earlier step failed. If `step` fails, its error is recorded in `failure`. */
  async unlessFailed(step: () => Promise<void>): Promise<void> {
    if (this.failure) return;
    await step().catch((error) => {
      const { reason, fix } = explained(error, 'NO_PATH');
      this.failure = { reason, fix };
    });
  }

  failAt(peer: string, theirs: Failure): void {
    this.failure ??= { ...theirs, reason: `at ${peer}, ${theirs.reason}` };
  }

  async create(): Promise<void> {
    const rail = await addon().createRail(this.#port.nic.handle, {
      port: this.#port.number,
      pkeyIndex: this.options.pkeyIndex,
      queuePairs: this.offers.queuePairs,
      depth: QUEUE_DEPTH,
      inlineBytes: INLINE_BYTES,
    });
    this.rail = rail.handle;
    const inbox = await registerScratch(this.#port.nic, PROBE_BYTES, 'write');
    this.#buffers.push(inbox);
    this.address = { queuePairs: rail.queuePairs, sequence: randomInt(2 ** 24), inbox: forPeer(inbox.stretches) };
  }

  connect(peer: z.infer<typeof address>): Promise<void> {
    const { ours, theirs } = this;
    const { pkeyIndex, serviceLevel, trafficClass, ackTimeout } = this.options;
    this.path = {
      label: this.label,
      port: this.#port.number,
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

  /** Writes random bytes to the peer and reads them back. With a silent peer, fails once the NIC stops retrying. */
  async probe(peer: z.infer<typeof address>, signal: AbortSignal): Promise<void> {
    const outbox = await registerScratch(this.#port.nic, 2 * PROBE_BYTES, 'destination');
    this.#buffers.push(outbox);
    const { bytes, span } = outbox;
    const railKeys = [{ rail: 0, local: localTable([span], [outbox]), remote: remoteTable(peer.inbox) }];
    const sent = randomFillSync(bytes.subarray(0, PROBE_BYTES));
    const pump = addon().startPump([this.rail as RailHandle], () => {});
    const sever = () => addon().sever(pump, `no answer came (${this.label})`);
    signal.addEventListener('abort', sever);
    try {
      for (const writes of [true, false]) {
        const local = Float64Array.of(writes ? 0 : PROBE_BYTES, PROBE_BYTES);
        const remote = Float64Array.of(0, PROBE_BYTES);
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

  opened(): OpenRail {
    const { offers, ours, theirs } = this;
    const ports = { ours: offers.ours.indexOf(ours.port), theirs: offers.theirs.indexOf(theirs.port) };
    return { handle: this.rail as RailHandle, nic: this.#port.nic, path: this.path as RdmaPath, ...ports };
  }

  async cleanUp(keepRail: boolean): Promise<void> {
    if (this.rail && !keepRail) await addon().closeRail(this.rail);
    await Promise.all(this.#buffers.map(deregister));
  }
}
