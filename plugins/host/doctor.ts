import { readFileSync } from 'node:fs';
import { freemem, totalmem } from 'node:os';
import { messageOf, type DoctorCheck, type Finding, type KnownFailure, type TestedPath } from '../../plugin.js';

const MIB = 2 ** 20;
const LITTLE_MEMORY = 512 * MIB;
/** Warn below this open-file limit. Each host region takes one descriptor, and each peer up to about twenty. */
const FEW_DESCRIPTORS = 4096;
/** Warn below this socket buffer size. TCP sends one buffer per round trip, so a 1 ms round trip caps it at 4 GB/s. */
const SMALL_SOCKET_BUFFER = 4 * MIB;

const mebibytes = (bytes: number) => `${Number((bytes / MIB).toFixed(1))} MiB`;
const gibibytes = (bytes: number) => `${(bytes / 2 ** 30).toFixed(1)} GiB`;

export function judgeMemory(free: number, total: number, limit: number): Finding {
  const limited = limit > 0 && limit < total;
  const evidence = `${gibibytes(free)} free of ${gibibytes(total)}${limited ? `; this process may use ${gibibytes(limit)}` : ''}`;
  if (Math.min(free, limited ? limit : free) >= LITTLE_MEMORY) return { status: 'ok', evidence };
  return { status: 'warning', evidence, fix: "Free some memory, or raise the container's limit" };
}

export function judgeDescriptors(limit: number): Finding {
  const evidence = limit === Infinity ? 'no limit' : `up to ${limit}; each host region and connection takes one`;
  if (limit >= FEW_DESCRIPTORS) return { status: 'ok', evidence };
  const fix =
    'Raise the hard limit: "ulimit -n 65536" as root, LimitNOFILE in a systemd unit, or --ulimit nofile in Docker';
  return { status: 'warning', evidence, fix };
}

export function judgeSocketBuffers(receive: number, send: number): Finding {
  const evidence = `TCP buffers grow to ${mebibytes(receive)} for receiving and ${mebibytes(send)} for sending`;
  if (Math.min(receive, send) >= SMALL_SOCKET_BUFFER) return { status: 'ok', evidence };
  const fix = 'sudo sysctl -w net.ipv4.tcp_rmem="4096 131072 33554432" net.ipv4.tcp_wmem="4096 16384 33554432"';
  return { status: 'warning', evidence: `${evidence}, and a stream moves at most one buffer each round trip`, fix };
}

function descriptorLimit(): number {
  // Leave sockets out of the report, since looking up their host names could wait on DNS.
  Object.assign(process.report, { excludeNetwork: true });
  const { userLimits } = process.report.getReport() as { userLimits: { open_files: { soft: number | string } } };
  const { soft } = userLimits.open_files;
  return typeof soft === 'number' ? soft : Infinity;
}

function socketBuffers(): Finding {
  const largest = (name: string) => Number(readFileSync(`/proc/sys/net/ipv4/${name}`, 'utf8').trim().split(/\s+/)[2]);
  try {
    return judgeSocketBuffers(largest('tcp_rmem'), largest('tcp_wmem'));
  } catch (error) {
    return { status: 'unknown', evidence: `the kernel does not show their size (${messageOf(error)})` };
  }
}

// On macOS, report total memory instead, since `freemem` there counts the file cache as used.
const freeMemory = process.platform === 'darwin' ? totalmem : freemem;

export const checks: readonly DoctorCheck[] = [
  { name: 'Host memory', run: () => judgeMemory(freeMemory(), totalmem(), process.constrainedMemory() ?? 0) },
  { name: 'Open files', run: () => judgeDescriptors(descriptorLimit()) },
  ...(process.platform === 'linux' ? [{ name: 'Socket buffers', run: socketBuffers }] : []),
];

export const testedPaths: readonly TestedPath[] = ['host', 'shm', 'tcp', 'tls'].map((name) => ({
  name,
  level: 'hardware',
  detail: 'Linux x86-64',
}));

export const knownFailures: readonly KnownFailure[] = [
  {
    pattern: /does not have the (same )?cluster key|need the same cluster key/,
    cause: 'The two nodes have different cluster keys. A machine that serves makes its own on first use',
    fix: 'On the machine that joins: ssh OTHER farbuf key show | farbuf key set -',
  },
  {
    pattern: /key file .* is open to other users/,
    cause: 'Other users can read the key file',
    fix: 'Run chmod 600 on it. On a read-only volume, mount it with mode 0400 or 0440',
  },
  {
    pattern: /EADDRINUSE|Address already in use/i,
    cause: 'Another process listens on the port, often an earlier "farbuf serve"',
    fix: '"farbuf doctor" tells whether it is a node. For a second one, choose another port with --listen HOST:PORT',
  },
  {
    pattern: /EADDRNOTAVAIL|Cannot assign requested address/i,
    cause: "The address to listen on is not one of this machine's",
    fix: "Check --target and the target's address in the rc file, or pass --listen 0.0.0.0:PORT",
  },
  {
    pattern: /ECONNREFUSED|Connection refused/i,
    cause: 'Nothing listens at that address. A node with no address listens on loopback only',
    fix: 'Run "farbuf serve --listen 0.0.0.0:PORT" there, or give its target an address in the rc file',
  },
  {
    pattern: /did not answer within \d+ ms|EHOSTUNREACH|ENETUNREACH|No route to host/i,
    cause: 'A firewall drops the connection, there is no route to the machine, or the peer is frozen',
    fix: "Check the address, and allow the node's TCP port (7400 by default). On macOS, also allow the program under Privacy & Security, Local Network",
  },
  {
    pattern: /ENOTFOUND|EAI_AGAIN/,
    cause: 'A host name does not resolve on the machine that wrote the log',
    fix: "Check its spelling and that machine's DNS, or use an IP address",
  },
  {
    pattern: /what answers there is not farbuf|speaks protocol version \d+/,
    cause: 'The port belongs to another program, or to a farbuf with another protocol version',
    fix: 'Check the port, and compare "farbuf --version" at both ends',
  },
  {
    pattern: /EMFILE|Too many open files/i,
    cause: 'The process ran out of file descriptors. Each host region and connection takes one',
    fix: 'Allocate a few large regions and slice them, or raise the limit with "ulimit -n"',
  },
  {
    pattern: /of host memory is needed and|cannot reserve host memory|Out of memory: Killed process/,
    cause: 'The machine or its container ran out of memory. Host regions are reserved in full when allocated',
    fix: 'Free regions, remove names with "farbuf rm", or lower limits.memory so that peers cannot take it all',
  },
  {
    pattern: /cannot load the native part|failed to map segment from shared object/,
    cause: 'The executable found no folder from which it may load its native code',
    fix: 'Set TMPDIR to a folder that is writable and not mounted noexec',
  },
];
