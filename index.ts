// The entry point of the `farbuf` package, which assembles the core, the services and the built-in plugins.
import { offerModules } from './core/index.js';
import { builtInPlugins, unlistedPlugins } from './plugins/index.js';
import { runBench, type BenchOptions, type BenchReport } from './services/measuring/bench/run.js';
import { examine, type DoctorOptions } from './services/measuring/doctor/examine.js';
import type { Report as DoctorReport } from './services/measuring/doctor/report.js';
import { openNode, type FarbufNode, type OpenOptions } from './services/node.js';

offerModules({ farbuf: import.meta.url, 'farbuf/plugin': new URL('./plugin.js', import.meta.url).href });

/** Starts a node. Options override the FARBUF_* variables and the rc file. */
export function open(options: OpenOptions = {}): Promise<FarbufNode> {
  return openNode({ plugins: builtInPlugins, unlistedPlugins }, options);
}

/** Measures copies to a peer, or to a second process on this machine. */
export function bench(options: BenchOptions = {}): Promise<BenchReport> {
  return runBench(open, options);
}

/** Runs every plugin's checks in a child process, and tries every path with real copies. */
export function doctor(options: DoctorOptions = {}): Promise<DoctorReport> {
  return examine(open, options);
}

export * as files from './services/files/index.js';
export * as measuring from './services/measuring/index.js';
export { asUsage, UsageError } from './services/usage-error.js';
export type { BroadcastOptions, BroadcastReceipt, BroadcastSource, Delivery } from './services/broadcast/broadcasts.js';
export type { Reader } from './services/chunks.js';
export { acceptClients, serveClient, type ClientOptions, type ClientSocket } from './services/clients/listener.js';
export { handOver, perftest, type PerftestOptions, type PerftestRow } from './plugins/index.js';
export * as partialFiles from './core/partial-files.js';
export * as safetensors from './services/models/safetensors.js';
export type { Tensor, Tensors } from './services/models/tensors.js';
export type { Survey, SurveyRoute } from './services/measuring/survey.js';
export type { Usage } from './services/measuring/usage.js';
export type { Diagnosis, NodeStatus } from './services/operating/status.js';
export type { Follower, FollowOptions, Update } from './services/versions/follower.js';
export type { NamedTensors } from './services/versions/tensors.js';
export type { Version } from './services/versions/versions.js';
export type { FarbufNode, OpenOptions } from './services/node.js';
export {
  bindToNumaNode,
  changeKeys,
  clusterKey,
  concat,
  createLogger,
  existingKey,
  explainSettings,
  FarbufError,
  folderInTheWay,
  formatSize,
  importFile,
  isExecutable,
  isFailure,
  layers,
  loadSettings,
  nodesIn,
  packageText,
  parseSize,
  parseUrl,
  pathBelow,
  printable,
  storeKey,
  writeDeclarations,
} from './core/index.js';
export type {
  AllocOptions,
  CeilingOptions,
  Channel,
  ConfigOptions,
  CopyOptions,
  CreateOptions,
  DoctorCheck,
  DoctorPeer,
  Draft,
  ErrorCode,
  Finding,
  ForeignMemory,
  Gpu,
  GpuDevice,
  GpuEvent,
  GpuModule,
  Indices,
  Json,
  Kernel,
  KeyChange,
  KnownFailure,
  Launch,
  Layers,
  Listing,
  Member,
  MemoryKind,
  NodeEvents,
  Notification,
  PageOptions,
  Path,
  PeerDescription,
  Plugin,
  PluginStatus,
  PortFacts,
  PostingThreads,
  Receipt,
  Region,
  Registration,
  Placement,
  Rejection,
  Remote,
  Scalar,
  Settings,
  Share,
  ShareEnded,
  ShareOptions,
  StopOptions,
  Surface,
  SurfaceShape,
  TestedPath,
  Timing,
  TimingOptions,
  TransportDescription,
  View,
  ViewLike,
} from './core/index.js';
