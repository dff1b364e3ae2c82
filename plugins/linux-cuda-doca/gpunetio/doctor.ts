// The GPUNetIO check of `doctor`. It tests GPUNetIO's requirements in dependency order, and stops at the first failure.
import {
  FarbufError,
  type DoctorCheck,
  type DoctorPeer,
  type Finding,
  type KnownFailure,
  type Rdma,
  type Refusal,
  type TestedPath,
} from '../../../plugin.js';
import { busIdOf, type Cuda } from '../addon.js';
import type { Options } from '../options.js';
import { LIBRARY, versionsOf } from './addon.js';
import { gpuNamed, NO_VERBS, refuseDriver, refuseGpu } from './gpus.js';
import { GpuQueue } from './queue.js';

const LIBRARY_FIX =
  "Build version 3 or 4 of NVIDIA's open-source gpunetio and put libdoca_gpunetio_host on the library path";
const QUEUE_FIX = 'GPUNetIO needs a ConnectX NIC and a GPUDirect route. Set DOCA_GPUNETIO_LOG=6 for the details';
const DOORBELL_FIX =
  'Load the nvidia module with NVreg_RegistryDwords="PeerMappingOverride=1;", or set the option doorbell to cpu';

/** The result of one step of the GPUNetIO check. If it has a `fix`, the whole check ends as a warning. */
type Verdict = Pick<Finding, 'evidence' | 'fix'>;

function throwIfRefused(refusal: Refusal | undefined): void {
  if (refusal) throw new FarbufError('NO_PATH', refusal.reason, { fix: refusal.fix });
}

const listed = (versions: Record<string, string>) =>
  Object.entries(versions)
    .map((entry) => entry.join(' '))
    .join(', ');

async function comparePeer(ours: Record<string, string>, peer: DoctorPeer): Promise<Verdict> {
  const theirs = await peer.versions();
  if (!theirs[LIBRARY])
    return { evidence: `${peer.url} has no DOCA; with verbs it can be written to, but cannot post` };
  const evidence = `${peer.url} has ${listed(theirs)}`;
  const differing = [LIBRARY, 'CUDA'].filter((name) => ours[name] !== theirs[name]);
  if (differing.length === 0) return { evidence };
  const fix = `Writes do not depend on it, but compare figures only between nodes with the same ${differing.join(' and ')}`;
  return { evidence: `${evidence}, which differs`, fix };
}

async function examine(cuda: Cuda, options: Options, rdma: Rdma | undefined, peer?: DoctorPeer): Promise<Finding> {
  const lines: string[] = [];
  let layer = 'arguments';
  let firstFix: string | undefined;
  const report = ({ evidence, fix }: Verdict) => {
    lines.push(`${layer}: ${evidence}`);
    firstFix ??= fix;
  };
  try {
    const device = gpuNamed(cuda, options.gpu ?? 'cuda:0');
    throwIfRefused(refuseGpu(device));
    report({ evidence: `${device.kind} posts, doorbell ${options.doorbell}` });

    layer = 'libraries';
    const versions = versionsOf(cuda);
    throwIfRefused(refuseDriver(cuda));
    report({ evidence: listed(versions) });

    layer = 'pairing';
    throwIfRefused(rdma ? undefined : NO_VERBS);
    const nic = await (rdma as Rdma).nearest(busIdOf(device));
    const evidence = `${device.kind} and ${nic.name}, ${nic.distance ?? 'at an unknown distance'}`;
    const far = nic.distance !== undefined && !['PIX', 'PXB'].includes(nic.distance);
    report({ evidence, fix: far ? 'Use a GPU and a NIC under one PCIe switch' : undefined });

    layer = 'lifecycle';
    let queue: GpuQueue | undefined;
    const gpu = { device, event: () => ({ async wait() {} }) };
    await nic.tryQueue({ open: async (domain) => (queue = await GpuQueue.open(gpu, domain, options)) });
    report({ evidence: 'a queue pair was made in GPU memory and destroyed' });

    layer = "peer's versions";
    if (peer) report(await comparePeer(versions, peer));

    layer = 'platform';
    const ringer = `${queue?.usesProxy ? 'a CPU thread' : 'the GPU'} rings the doorbell`;
    const fellBack = queue?.usesProxy && options.doorbell === 'auto';
    report({ evidence: ringer, fix: fellBack ? DOORBELL_FIX : undefined });
    return { status: firstFix ? 'warning' : 'ok', evidence: lines.join('\n'), fix: firstFix };
  } catch (error) {
    if (!(error instanceof FarbufError)) throw error;
    // Missing hardware or libraries (NO_PATH) are only a warning. Any other error is a failure.
    const status = error.code === 'NO_PATH' ? 'warning' : 'failure';
    const fix = error.fix ?? (layer === 'libraries' ? LIBRARY_FIX : QUEUE_FIX);
    return { status, evidence: [...lines, `${layer}: FAILED: ${error.reason}`].join('\n'), fix };
  }
}

export function gpunetioCheck(cuda: Cuda, options: Options, rdma: () => Rdma | undefined): DoctorCheck {
  return { name: 'GPUNetIO', run: (peer) => examine(cuda, options, rdma(), peer) };
}

export const testedPaths: readonly TestedPath[] = [
  { name: 'gpunetio kernels', level: 'software-stack', detail: "DOCA's device code on an H200, with a software NIC" },
  { name: 'gpunetio set-up', level: 'stand-in', detail: "DOCA's host calls; it has not run on a real NIC" },
];

export const knownFailures: readonly KnownFailure[] = [
  {
    pattern: /libdoca_gpunetio_host\.so/,
    cause: "DOCA GPUNetIO's host library is missing. The DOCA SDK's libdoca_gpunetio is a different one",
    fix: LIBRARY_FIX,
  },
  {
    pattern: /and the NIC completed nothing/,
    cause:
      'The NIC did not act on the doorbell, the peer stopped answering, or a signal that a kernel awaited never came',
    fix: 'See the GPUNetIO check of "farbuf doctor"; set the option doorbell to cpu to rule the doorbell out',
  },
  {
    pattern: /DOCA_ERROR_(DRIVER|NOT_SUPPORTED|INITIALIZATION)/,
    cause: 'DOCA could not put a queue pair in GPU memory',
    fix: QUEUE_FIX,
  },
];
