import {
  FarbufError,
  type GpuDriver,
  type Logger,
  type QueueMaker,
  type Rdma,
  type Transport,
} from '../../../plugin.js';
import { busIdOf, type Cuda, type CudaDevice } from '../addon.js';
import type { Options } from '../options.js';
import { versionsOf } from './addon.js';
import { NO_VERBS, refuseDriver, refuseGpu } from './gpus.js';
import { GpuQueue } from './queue.js';

export interface Parts {
  readonly cuda: Cuda;
  readonly driver: GpuDriver;
  readonly options: Options;
  readonly log: Logger;
  /** `postingGpu` and `rdma` may return undefined at first. Once either returns a value, that value never changes. */
  postingGpu(): CudaDevice | undefined;
  rdma(): Rdma | undefined;
}

/** The transport in which a GPU kernel posts the RDMA writes. Throws if DOCA's library cannot be used. */
export function gpunetio({ cuda, driver, options, log, postingGpu, rdma }: Parts): Transport {
  const makerOn = (device: CudaDevice): QueueMaker => ({
    busId: busIdOf(device),
    async open(domain) {
      const queue = await GpuQueue.open({ device, event: () => driver.event(device.kind) }, domain, options);
      if (queue.usesProxy && options.doorbell === 'auto')
        log.info(`${device.kind} cannot ring the NIC's doorbell, so a CPU thread does it for gpunetio`);
      return queue;
    },
  });
  const unfit = (device: CudaDevice) => refuseDriver(cuda) ?? refuseGpu(device);

  return {
    name: 'gpunetio',
    capabilities: { sort: 'direct', scope: 'network', bytesPerSecond: 30e9, channels: true, postedByCpu: 'verbs' },
    versions: versionsOf(cuda),

    refuse({ op, source }) {
      if (op === 'read')
        return { reason: 'its kernels post only writes', fix: 'Have the node that owns the source start the copy' };
      const device = cuda.devices.find(({ kind }) => kind === source.name);
      if (!device) return { reason: `${source.name} memory has no CUDA GPU to post for it`, fix: 'None is needed' };
      const posting = postingGpu() ?? device;
      if (posting !== device) {
        const fix = `Set the option gpu of linux-cuda-doca to ${device.kind}, or run a node for each GPU`;
        return { reason: `this node posts from ${posting.kind} alone`, fix };
      }
      return unfit(device) ?? (rdma() ? undefined : NO_VERBS);
    },

    unsuited({ bytes, pieces }) {
      const { minPieces, maxPieceBytes } = options;
      if (minPieces === undefined) {
        const fix = 'Ask for it with the transport option, or set the option minPieces of linux-cuda-doca';
        return { reason: 'it has not run on a physical NIC, so it is used only when asked for', fix };
      }
      if (pieces >= minPieces && bytes <= pieces * maxPieceBytes) return undefined;
      return {
        reason: `a kernel should win only with ${minPieces} pieces or more, of up to ${maxPieceBytes} bytes`,
        fix: 'Ask for it with the transport option',
      };
    },

    async connect(setup) {
      const [service, device] = [rdma(), postingGpu()];
      if (!service) throw new FarbufError('NO_PATH', NO_VERBS.reason, { fix: NO_VERBS.fix });
      return service.connect(setup, device && !unfit(device) ? makerOn(device) : undefined);
    },
  };
}
