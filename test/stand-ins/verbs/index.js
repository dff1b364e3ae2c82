import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

const folder = fileURLToPath(new URL('../../../build/stand-ins/verbs', import.meta.url));

export const verbsStandInIsBuilt = existsSync(join(folder, 'libibverbs.so.1'));

/**
 * Returns an environment in which a child process loads the stand-in libibverbs. Its NICs connect only within
 * that process: fake0, fake2... are on 10.0.0.0/24, and fake1, fake3... on 10.0.1.0/24. Settings are read at each use:
 *
 *   FAKE_VERBS_DEVICES=4      how many NICs there are, up to 16
 *   FAKE_VERBS_NETWORKS=2     how many isolated networks there are (1 on InfiniBand); NIC n is on network n modulo this
 *   FAKE_VERBS_OTHER_PODS=0   how many addresses of other pods each NIC lists first, and refuses to use
 *   FAKE_VERBS_ROOT           the folder that holds the NICs' fake sysfs; model.js makes one
 *   FAKE_VERBS_WINDOWS=1      whether the NICs have memory windows. None can be bound to a dma-buf
 *   FAKE_VERBS_INFINIBAND=0   1 for LIDs in place of RoCE; 2 if the ports also need a global header
 *   FAKE_VERBS_DOWN           the number of a NIC whose port is down
 *   FAKE_VERBS_CUT            the number of a NIC whose port is up, and whose packets vanish
 *   FAKE_VERBS_SMALL_MTU      the number of a NIC whose MTU is 1024, not 4096
 *   FAKE_VERBS_WIRE_MTU=4096  the network drops larger packets
 *   FAKE_VERBS_MAX_MESSAGE, FAKE_VERBS_MAX_REGISTRATION, FAKE_VERBS_MAX_REQUESTS   the devices' limits
 *   FAKE_VERBS_MAX_KEYS, FAKE_VERBS_MAX_QUEUE_PAIRS   more of the devices' limits
 *   FAKE_VERBS_BAR1           bytes of distinct dma-bufs that may be in use at once
 *   FAKE_VERBS_PINNING_US_PER_MIB=0   the time that pinning takes
 *   FAKE_VERBS_PINNABLE       bytes that may be registered at once
 *   FAKE_VERBS_STALLED_PINNING   registrations of this many bytes or more block until this setting is removed
 *   FAKE_VERBS_PKEY_INDEX=0   the P_Key index that works; packets sent with any other vanish
 *   FAKE_VERBS_DMABUF=1, FAKE_VERBS_PEERMEM=0   the ways to register GPU memory
 *   FAKE_VERBS_FAULTS=0       if N, the first N requests of 64 KiB or more fail. A request made while the
 *                             setting is 0 restarts the count
 *   FAKE_VERBS_SILENT=0       1 if requests of 64 KiB or more never complete
 *   FAKE_VERBS_DELAY_MS=0     the time that a chain of requests takes
 *   FAKE_VERBS_TRACE          a file that logs each registration, memory window, connection and request chain
 */
export function verbsStandInEnv(overrides = {}, base = process.env) {
  return { ...base, LD_LIBRARY_PATH: [folder, base.LD_LIBRARY_PATH].filter(Boolean).join(delimiter), ...overrides };
}
