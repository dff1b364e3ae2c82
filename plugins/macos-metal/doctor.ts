import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { messageOf, type DoctorCheck, type Finding, type HostPages } from '../../plugin.js';
import type { Metal } from './metal.js';
import { interfaceOf, NO_DEVICES, NO_LIBRARY, type Port, type Rdma } from './rdma.js';
import { proveZeroCopy } from './zero-copy-proof.js';

const TRIAL_BYTES = 1 << 20;

/** Apple's library exports these symbols, but neither declares nor documents them. */
const UNDOCUMENTED = ['ibv_reg_dmabuf_mr', 'ibv_cmd_reg_dmabuf_mr'];

/** Runs a command and returns its standard output, or undefined if it failed. */
function outputOf(command: string, ...args: string[]): Promise<string | undefined> {
  return promisify(execFile)(command, args, { timeout: 5000 }).then(
    ({ stdout }) => stdout,
    () => undefined,
  );
}

const activePort = async (rdma?: Rdma) => (await rdma?.ports())?.find(({ active }) => active)?.name;

/** Checks the RDMA ports. Missing RDMA is only a warning, since a Mac on its own needs none. */
async function checkRdma(rdma: Rdma | undefined): Promise<Finding> {
  if (!rdma) return { status: 'warning', evidence: NO_LIBRARY.reason, fix: NO_LIBRARY.fix };
  const ports = await rdma.ports();
  if (ports.length > 0) return { status: 'ok', evidence: `enabled, with ${ports.map(({ name }) => name).join(', ')}` };
  const status = await outputOf('rdma_ctl', 'status');
  if (status && /\benabled\b/.test(status) && !/\bnot enabled\b/.test(status)) {
    const fix = 'It needs Thunderbolt 5; Macs with Thunderbolt 4 use tcp. If you have just enabled it, restart';
    return { status: 'warning', evidence: 'RDMA is enabled, and this Mac has no device that supports it', fix };
  }
  return { status: 'warning', evidence: status ? 'RDMA is turned off' : NO_DEVICES.reason, fix: NO_DEVICES.fix };
}

async function checkPorts(rdma: Rdma): Promise<Finding> {
  const ports = (await rdma.ports()).map((port): Port => {
    try {
      if (port.active) rdma.addon.allocateDomain(port.name);
      return port;
    } catch (error) {
      const fix = "Programs that ended badly have used up the driver's resources: restart the Mac";
      return { ...port, problem: { reason: messageOf(error), fix } };
    }
  });
  const lines = ports.map(
    ({ name, address, limits, problem }) => problem?.reason ?? `${name} is up at ${address}: ${limits}`,
  );
  const evidence = lines.join('\n') || NO_DEVICES.reason;
  const broken = ports.find(({ active, problem }) => active && problem);
  if (broken) return { status: 'failure', evidence, fix: broken.problem?.fix };
  if (ports.some(({ active }) => active)) return { status: 'ok', evidence };
  return { status: 'warning', evidence, fix: (ports[0]?.problem ?? NO_DEVICES).fix };
}

async function checkBridge(rdma: Rdma): Promise<Finding> {
  const [interfaces, ports] = await Promise.all([outputOf('ifconfig', '-a'), rdma.ports()]);
  if (interfaces === undefined) return { status: 'unknown', evidence: '"ifconfig -a" failed' };
  const members = [...interfaces.matchAll(/^\s+member: (\S+)/gm)].map(([, name]) => name);
  const bridged = ports.map(({ name }) => interfaceOf(name)).filter((name) => members.includes(name));
  if (bridged.length === 0) return { status: 'ok', evidence: 'no RDMA port is in a bridge' };
  return {
    status: 'warning',
    evidence: `a bridge holds ${bridged.join(', ')}, which keeps queue pairs from connecting and loops a ring of cables`,
    fix: 'In System Settings > Network, make "Thunderbolt Bridge" inactive, and give each port its own IPv4 address',
  };
}

/** Tries to register each type of memory, since it is uncertain which types Apple's driver accepts. */
async function checkRegistration(rdma: Rdma, metal: Metal, pages: HostPages): Promise<Finding> {
  const port = await activePort(rdma);
  if (!port) return { status: 'unknown', evidence: 'no port is up' };
  const { addon } = rdma;
  const inShared = async (work: (address: bigint) => void) => {
    const shared = await pages.allocate(TRIAL_BYTES);
    await Promise.resolve(shared.address).then(work).finally(shared.free);
  };
  const ours: Record<string, () => void | Promise<void>> = {
    mmap: () => addon.tryMapping(port, TRIAL_BYTES),
    'shared memory': () => inShared((address) => addon.tryRange(port, address, TRIAL_BYTES)),
    IOSurface: async () => {
      const { handle, address } = await metal.addon.createSurface({ kIOSurfaceAllocSize: TRIAL_BYTES });
      try {
        addon.tryRange(port, address, TRIAL_BYTES);
      } finally {
        metal.addon.releaseSurface(handle);
      }
    },
    'Metal buffer': () =>
      inShared((address) => {
        const buffer = metal.device.wrap(address, TRIAL_BYTES);
        try {
          addon.tryRange(port, metal.addon.contents(buffer), TRIAL_BYTES);
        } finally {
          metal.addon.release(buffer);
        }
      }),
  };
  const trials = {
    malloc: () => addon.tryHeap(port, 0, TRIAL_BYTES),
    'posix_memalign, 4 KiB': () => addon.tryHeap(port, 4 << 10, TRIAL_BYTES),
    'posix_memalign, 16 KiB': () => addon.tryHeap(port, 16 << 10, TRIAL_BYTES),
    ...ours,
  };
  const lines: string[] = [];
  let usable = true;
  for (const [name, trial] of Object.entries(trials)) {
    try {
      await trial();
      lines.push(`${name}: registers`);
    } catch (error) {
      lines.push(`${name}: refused (${messageOf(error)})`);
      usable &&= !(name in ours);
    }
  }
  if (usable) return { status: 'ok', evidence: lines.join('\n') };
  const fix = 'Close other programs that use RDMA, or restart the Mac. Memory that is refused goes through staging';
  return { status: 'warning', evidence: lines.join('\n'), fix };
}

function checkSymbols({ addon }: Rdma): Finding {
  const found = UNDOCUMENTED.filter((symbol) => addon.exports(symbol));
  const evidence =
    found.length > 0 ? `exported, undocumented and never called: ${found.join(', ')}` : 'none is exported';
  return { status: 'ok', evidence };
}

export function checksOf(metal: Metal, pages: HostPages, rdma: Rdma | undefined): DoctorCheck[] {
  const { model, workingSet } = metal.device;
  const withRdma = (library: Rdma): DoctorCheck[] => [
    { name: 'Thunderbolt ports', run: () => checkPorts(library) },
    { name: 'Thunderbolt Bridge', run: () => checkBridge(library) },
    { name: 'RDMA registration', run: () => checkRegistration(library, metal, pages) },
    { name: 'RDMA symbols', run: () => checkSymbols(library) },
  ];
  return [
    {
      name: 'Metal',
      run: () => ({ status: 'ok', evidence: `${model}, working set ${(workingSet / 2 ** 30).toFixed(1)} GiB` }),
    },
    { name: 'Thunderbolt RDMA', run: () => checkRdma(rdma) },
    ...(rdma ? withRdma(rdma) : []),
    { name: 'Zero-copy proof', run: async (peer) => proveZeroCopy(metal, rdma, await activePort(rdma), peer) },
  ];
}
