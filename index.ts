// `farbuf`: the core plus the built-in plugins.
import { openNode, type OpenOptions } from './core/open.js';
import { offerModules } from './core/modules.js';
import type { FarbufNode } from './core/node.js';
import { builtInPlugins } from './plugins/index.js';

offerModules({ farbuf: import.meta.url, 'farbuf/plugin': new URL('./plugin.js', import.meta.url).href });

/** Starts a node. Options override the FARBUF_* variables and the rc file. */
export function open(options: OpenOptions = {}): Promise<FarbufNode> {
  return openNode(builtInPlugins, options);
}

export type { BroadcastOptions, BroadcastReceipt, BroadcastSource, Delivery } from './core/broadcast/broadcasts.js';
export type { Reader } from './core/broadcast/source.js';
export { acceptClients, serveClient, type ClientSocket } from './core/clients/listener.js';
export { changeKeys, clusterKey, existingKey, storeKey, type KeyChange } from './core/config/key.js';
export { explainSettings, loadSettings, type ConfigOptions } from './core/config/load.js';
export type { Settings } from './core/config/settings.js';
export { formatSize, parseSize } from './core/config/size.js';
export type { DoctorCheck, DoctorPeer, Finding, KnownFailure, TestedPath } from './core/contracts/doctor.js';
export type {
  Channel,
  GpuDevice,
  GpuEvent,
  GpuModule,
  Kernel,
  Launch,
  Scalar,
  SurfaceShape,
} from './core/contracts/gpu-driver.js';
export type { ForeignMemory, MemoryKind } from './core/contracts/memory-provider.js';
export type { Json, Plugin } from './core/contracts/plugin.js';
export type { StopOptions } from './core/cancellation.js';
export { writeDeclarations } from './core/declarations.js';
export type { Registration } from './core/contracts/transport.js';
export { perftest, type PerftestOptions, type PerftestRow } from './plugins/verbs/perftest/index.js';
export { FarbufError, type ErrorCode } from './core/errors.js';
export type { Gpu, Surface } from './core/gpu.js';
export { createLogger } from './core/log.js';
export type { Region } from './core/memory/region.js';
export { concat, type Indices, type PageOptions, type View, type ViewLike } from './core/memory/view.js';
export * as safetensors from './core/models/safetensors.js';
export type { Tensor, Tensors } from './core/models/tensors.js';
export { importFile } from './core/modules.js';
export type { AllocOptions, CreateOptions, FarbufNode, Listing, NodeEvents, PeerDescription } from './core/node.js';
export { bindToNumaNode } from './core/numa.js';
export type { OpenOptions } from './core/open.js';
export * as partialFiles from './core/partial-files.js';
export { folderInTheWay, pathBelow } from './core/paths.js';
export type { Member } from './core/peers/finder.js';
export { nodesIn, parseUrl } from './core/peers/url.js';
export type { PluginStatus } from './core/plugins/loader.js';
export type { Draft, Remote } from './core/shares/remote.js';
export type { Share, ShareOptions } from './core/shares/shares.js';
export type { PortFacts, PostingThreads } from './core/contracts/survey.js';
export type { Survey, SurveyRoute } from './core/survey/surveys.js';
export type { Usage } from './core/survey/usage.js';
export type { Diagnosis, NodeStatus } from './core/survey/status.js';
export { printable } from './core/text.js';
export type { CeilingOptions } from './core/transfer/ceiling.js';
export type { CopyOptions } from './core/transfer/copies.js';
export type { Notification } from './core/transfer/notifications.js';
export { isFailure, type Path, type Receipt, type Rejection } from './core/transfer/receipt.js';
export type { Timing, TimingOptions } from './core/transfer/timing.js';
