// Causes and fixes for RDMA errors. The patterns match error messages from farbuf, NCCL, UCX and perftest.
import { FarbufError, messageOf, type ErrorCode, type KnownFailure } from '../../plugin.js';

export const MEMLOCK_FIX =
  'Raise the limit on locked memory: "ulimit -l unlimited", LimitMEMLOCK=infinity under systemd, or "--ulimit memlock=-1" in Docker';
export const GPU_MEMORY_FIX =
  "Use NVIDIA's open kernel modules on Linux 5.12 or later for dma-buf, or load nvidia_peermem; GeForce cards have neither";
export const GID_FIX =
  'Check that the two addresses can ping each other with full-size packets, or set the options devices, gidIndex, pkeyIndex and mtu of the verbs plugin';

export const knownFailures: readonly KnownFailure[] = [
  {
    pattern:
      /(ibv_reg_\w+|ibv_create_(cq|qp)|register the memory|make a (completion queue|queue pair)).*Cannot allocate memory/,
    cause: 'The process may not pin that much memory',
    fix: MEMLOCK_FIX,
  },
  {
    pattern: /(ibv_reg_\w+|register( the)? memory).*Bad address|Couldn't (allocate|register GPU) MR|ERRNO: Bad address/,
    cause:
      'The NIC cannot reach the memory: no GPUDirect route, a GPU or allocation without support for it, or a full BAR1',
    fix: GPU_MEMORY_FIX,
  },
  {
    pattern: /could not insert 'nvidia_peermem'|disagrees about version of symbol ib_register_peer_memory_client/,
    cause: 'nvidia_peermem was built against another RDMA core than the one that is loaded',
    fix: "Use dma-buf, which needs no such module, or install the NVIDIA driver again after the NIC's",
  },
  {
    pattern: /local protection error|with (error |status=)4\b|vendor err 81\b/i,
    cause: 'The NIC was refused access to local memory; with GPU memory, ACS or the IOMMU is the usual reason',
    fix: 'See the ACS and IOMMU checks of "farbuf doctor"',
  },
  {
    pattern: /remote access error|with (error |status=)10\b/i,
    cause: "The peer's key was withdrawn, or does not cover the range",
    fix: 'Look the share up again',
  },
  {
    pattern: /transport retry count(er)? exceeded|with (error |status=)12\b|TRANSPORT_RETRY_EXC_ERR/i,
    cause:
      'No acknowledgement came: the peer is gone, the GIDs cannot reach each other, or a switch drops large packets',
    fix: GID_FIX,
  },
  {
    pattern: /Work Request Flushed|with (error |status=)5\b|vendor err 249\b/i,
    cause: 'The queue pair had failed already, so this is not the first error',
    fix: 'Look for an earlier error at both ends, and for a port that went down',
  },
  {
    pattern: /(ibv_modify_qp|queue pair to RTR).*(timed out|unreachable|No route)/,
    cause: "The peer's GID cannot be resolved, as when it is link-local or on another network",
    fix: GID_FIX,
  },
];

/** Wraps `error` in a FarbufError with `code`. The fix is the error's own, or else one from `knownFailures`. */
export function explained(error: unknown, code: ErrorCode): FarbufError {
  const reason = messageOf(error);
  const fix =
    (error instanceof FarbufError && error.fix) || knownFailures.find(({ pattern }) => pattern.test(reason))?.fix;
  return new FarbufError(code, reason, { fix, cause: error });
}
