import { messageOf, type Finding, type Json } from '../../../plugin.js';
import { closeRails, connectRails, type RailSetup } from '../connect.js';
import { explained, MEMLOCK_FIX } from '../failures.js';
import { formatBytes, type Machine } from '../machine.js';
import type { Options } from '../options.js';
import { formatGid, isRoutable, PORT_FIX, type Nics, type Port, type Survey } from '../ports.js';
import { combine, ok, unknown, warning } from './findings.js';

const LOOPBACK_MS = 10_000;

function judgePort(machine: Machine, { name, nic, number, ethernet, lid, mtu, usable: [gid] }: Port): Finding {
  const folder = `/sys/class/infiniband/${nic.name}`;
  const firmware = machine.text(`${folder}/fw_ver`);
  const evidence = [
    `${name}: active`,
    ethernet ? `${gid.type} ${formatGid(gid.bytes)} (GID ${gid.index})` : `InfiniBand LID ${lid}`,
    gid.interface,
    `MTU ${mtu}`,
    machine.text(`${folder}/ports/${number}/rate`),
    machine.resolve(`${folder}/device/driver`)?.replace(/.*\//, ''),
    firmware && `firmware ${firmware}`,
  ]
    .filter(Boolean)
    .join(', ');
  if (ethernet && !isRoutable(gid)) {
    return warning(`${evidence}; not routable`, `Give ${gid.interface || name} an IP address`);
  }
  const frame = Number(machine.text(`/sys/class/net/${gid.interface}/mtu`));
  if (!(ethernet && mtu < 4096 && frame < 4200)) return ok(evidence);
  const fix = `For 4096-byte packets, set an MTU of 4200 or more on ${gid.interface}, on its peers and on every switch between`;
  return warning(`${evidence}; the interface's MTU is ${frame}`, fix);
}

export function judgePorts(machine: Machine, { ports, problems }: Survey): Finding {
  // Unusable ports are fine as long as one port works.
  const status = ports.length > 0 ? 'ok' : 'warning';
  const unusable = problems.map((evidence): Finding => {
    if (!/Permission denied|Operation not permitted|No such file/.test(evidence)) {
      return { status, evidence, fix: ports.length > 0 ? undefined : PORT_FIX };
    }
    return warning(evidence, 'Give this user or container read and write access to /dev/infiniband/uverbs*');
  });
  return combine([...ports.map((port) => judgePort(machine, port)), ...unusable], { status, evidence: 'no port' });
}

export function judgeLockLimit(machine: Machine): Finding {
  const limit = machine.lockLimit();
  if (limit === undefined) return unknown('/proc/self/limits cannot be read');
  if (limit === Infinity) return ok('this process may pin any amount');
  const evidence = `this process may pin ${formatBytes(limit)}, so copies that span more will not use RDMA`;
  return warning(evidence, MEMLOCK_FIX);
}

/** Returns a `RailSetup` for each end of a loopback test. The two exchange their messages within this process. */
function joinedSetups(): RailSetup[] {
  const signal = AbortSignal.timeout(LOOPBACK_MS);
  let waiting: { value: Json; answer(value: Json): void } | undefined;
  const exchange = async <T extends Json>(value: T) => {
    const other = waiting;
    if (!other) return (await new Promise<Json>((answer) => (waiting = { value, answer }))) as T;
    waiting = undefined;
    other.answer(value);
    return other.value as T;
  };
  const peer = { name: 'this node', sameHost: true };
  return (['client', 'server'] as const).map((role) => ({ role, signal, exchange, peer }));
}

/** Tests the ports with a real RDMA write and read to this node. */
export async function judgeLoopback(nics: Nics, options: Options): Promise<Finding> {
  const warnings = new Set<string>();
  const log = { debug() {}, info() {}, error() {}, warn: (message: string) => void warnings.add(message) };
  try {
    const proving = joinedSetups().map(async (setup) => {
      const { rails } = await connectRails(setup, nics, options, log);
      await closeRails(rails);
      return rails;
    });
    // Wait until both ends have cleaned up, before `Promise.all` throws the first failure.
    await Promise.allSettled(proving);
    const ends = await Promise.all(proving);
    const evidence = `a write and a read went through on ${[...new Set(ends.flat().map(({ nic }) => nic.name))].join(', ')}`;
    return warnings.size > 0 ? { status: 'warning', evidence: [evidence, ...warnings].join('\n') } : ok(evidence);
  } catch (error) {
    return { status: 'warning', evidence: messageOf(error), fix: explained(error, 'DEVICE').fix };
  }
}
