// Errors that users of Metal and Apple's RDMA have reported in other programs. `doctor --explain` matches logs to them.
import type { KnownFailure } from '../../plugin.js';
import { NO_LIBRARY } from './rdma.js';

export const knownFailures: readonly KnownFailure[] = [
  {
    pattern: /RTR (failed with )?errno[ =]22\b/,
    cause:
      'The Thunderbolt port has no IPv4 GID, the program used the wrong GID index, or the Thunderbolt Bridge is on',
    fix: 'Turn the bridge off and give each port its own IPv4 address; "farbuf doctor" names the port',
  },
  {
    pattern: /RTR (failed with )?errno[ =]60\b/,
    cause: "The peer's address is not at the other end of this cable",
    fix: 'Pair the devices by cable: their names can change after a restart or a replug',
  },
  {
    pattern: /(RTR|create_qp|queue pair).{0,40}errno[ =]16\b/,
    cause: "The device's queue pairs, ten at most, are in use or were left behind by a crash",
    fix: 'Close other programs that use RDMA; if none runs, restart the Mac',
  },
  {
    pattern: /(create_qp|queue pair).{0,40}errno[ =]102\b/,
    cause: 'The program asked for a reliable connection, and Thunderbolt has only unreliable ones',
    fix: 'Use IBV_QPT_UC, with sends and receives only',
  },
  {
    pattern: /Couldn't allocate protection domain/,
    cause: 'The Thunderbolt port is down, or many starts and stops have used up its protection domains',
    fix: 'Check the cable; if the port is up, restart the Mac',
  },
  {
    pattern: /Caused GPU Timeout Error/,
    cause: 'Metal ended GPU work that took too long, as work that waits for the network does',
    fix: 'Wait for transfers on the CPU, and launch the kernel afterwards',
  },
  {
    pattern: /\[jaccl\] Recv failed with errno=2\b/,
    cause: 'The peer closed the side channel, and the number is left over from another call',
    fix: "Look for the first error in the peer's log",
  },
  {
    pattern: /\btbt_post_recv\b/,
    cause: "Apple's library crashed while posting, as it can when a cable is pulled",
    fix: 'Seat the cable, and restart the processes at both ends',
  },
  {
    pattern: /libibverbs\.dylib.{0,40}\bibv_reg_mr_iova2\b/,
    cause: 'The program registered memory with no protection domain, because no RDMA port was up',
    fix: 'Enable RDMA and plug in a Thunderbolt 5 cable, or use TCP',
  },
  {
    pattern: /Library not loaded: \/usr\/lib\/librdma\.dylib/,
    cause: 'The program was linked against a library that this macOS lacks',
    fix: NO_LIBRARY.fix,
  },
  {
    pattern: /completeMemory\(\) prepare count underflow/,
    cause: 'A kernel panic in the GPU driver, seen with very large Metal buffers',
    fix: "Keep allocations under the GPU's recommended working set",
  },
];
