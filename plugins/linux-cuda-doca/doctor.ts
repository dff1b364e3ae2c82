import { FarbufError, type DoctorCheck, type Finding, type KnownFailure, type TestedPath } from '../../plugin.js';
import { DRIVER_FIX, noDevices, startCuda, type Cuda, type CudaDevice } from './addon.js';
import { judgeGpuDirect } from './gpudirect.js';

/** The compute capability that native/cuda/kernels.ptx is compiled for. */
const OLDEST_CAPABILITY = 6;
const PROHIBITED_MODE = 2;

/** Many nodes have no NVIDIA GPU and need none, so its absence is only a warning. */
function absent(error: FarbufError): Finding {
  return { status: 'warning', evidence: error.reason, fix: error.fix };
}

function check(name: string, examine: (cuda: Cuda) => Finding | Promise<Finding>): DoctorCheck {
  return {
    name,
    run: () =>
      startCuda().then(examine, (error: unknown) => {
        if (error instanceof FarbufError) return absent(error);
        throw error;
      }),
  };
}

function describe({ kind, model, memoryBytes, capability }: CudaDevice): string {
  return `${kind}: ${model}, ${(memoryBytes / 2 ** 30).toFixed(1)} GiB, compute capability ${capability}`;
}

export const checks: readonly DoctorCheck[] = [
  check('CUDA driver', ({ version }) => ({ status: 'ok', evidence: `the driver supports CUDA ${version}` })),
  check('CUDA devices', ({ devices }) => {
    if (devices.length === 0) return absent(noDevices());
    const evidence = devices.map(describe).join('; ');
    const restricted = devices.find(({ computeMode }) => computeMode !== 0);
    if (restricted) {
      const admits = restricted.computeMode === PROHIBITED_MODE ? 'no process' : 'one process only';
      const fix =
        'cuda-ipc, and a node in a process of its own, need two. Run "nvidia-smi -c DEFAULT" as root, or use MPS';
      return {
        status: 'warning',
        evidence: `${evidence}. The compute mode of ${restricted.kind} admits ${admits}`,
        fix,
      };
    }
    if (devices.every((device) => Number(device.capability) >= OLDEST_CAPABILITY)) return { status: 'ok', evidence };
    const fix = `Paged copies and checksums need compute capability ${OLDEST_CAPABILITY}.0: use a newer GPU for them`;
    return { status: 'warning', evidence, fix };
  }),
  check('GPUDirect RDMA', judgeGpuDirect),
];

export const knownFailures: readonly KnownFailure[] = [
  {
    pattern: /libcuda\.so(\.1)?: cannot open shared object file|CUDA_ERROR_STUB_LIBRARY/,
    cause: "The NVIDIA driver's library is missing, or the toolkit's stub was loaded in its place",
    fix: `${DRIVER_FIX}. Keep "stubs" folders out of LD_LIBRARY_PATH`,
  },
  {
    pattern: /CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|Driver\/library version mismatch/,
    cause: 'The NVIDIA library was upgraded while the old kernel module stayed loaded',
    fix: 'Reboot, or reload the nvidia kernel modules',
  },
  {
    pattern: /CUDA_ERROR_UNSUPPORTED_PTX_VERSION/,
    cause: 'The PTX was made by a toolkit that is newer than the driver',
    fix: 'Upgrade the driver, or load a cubin built for this GPU',
  },
  {
    pattern: /CUDA_ERROR_PEER_ACCESS_UNSUPPORTED/,
    cause: 'The two GPUs cannot address each other, so one cannot map memory of the other',
    fix: 'Keep both ends on one GPU, or pick a pair that "nvidia-smi topo -p2p r" marks OK',
  },
  {
    pattern: /CUDA_ERROR_(ILLEGAL_ADDRESS|MISALIGNED_ADDRESS|LAUNCH_FAILED)/,
    cause: 'A kernel faulted, which spoils the CUDA context for the whole process',
    fix: 'Restart the process, and find the kernel by running it under compute-sanitizer',
  },
  {
    pattern: /CUDA_ERROR_INVALID_HANDLE/,
    cause: 'A CUDA object was used outside the context that made it, or after its owner freed it',
    fix: "Make streams, events and modules in the device's primary context, and keep exported memory allocated",
  },
];

export const testedPaths: readonly TestedPath[] = ['cuda', 'cuda-host', 'cuda-ipc'].map((name) => ({
  name,
  level: 'hardware',
  detail: 'one NVIDIA H200',
}));
