// The core's exports. Services and the package's entry point may import nothing else from core/.
export type { DoctorCheck, DoctorPeer, Finding, KnownFailure, TestedPath } from './contracts/doctor.js';
export type {
  Channel,
  GpuDevice,
  GpuEvent,
  GpuModule,
  Kernel,
  Launch,
  Scalar,
  SurfaceShape,
} from './contracts/gpu-driver.js';
export type { ForeignMemory, MemoryKind } from './contracts/memory-provider.js';
export { ADDRESS_HANDLE, GPU_DRIVER, SURVEYOR, TRANSPORT, type Json, type Plugin } from './contracts/plugin.js';
export type {
  ArgsOf,
  PeerAccess,
  PeerConnection,
  ResultOf,
  Service,
  ServiceContext,
  ServiceHooks,
} from './contracts/service.js';
export type { Attributes } from './contracts/storage.js';
export type { PortFacts, PostingThreads, TransportFacts } from './contracts/survey.js';
export type { Registration, Placement } from './contracts/transport.js';

// A node
export { CoreNode, type AllocOptions, type CreateOptions, type Listing } from './node.js';
export type { NodeEvents, PeerDescription, TransportDescription } from './node.js';
export { openCore, type CoreOptions, type Distribution } from './open.js';
export type { NodeState } from './state.js';
export type { Gpu, Surface } from './gpu.js';
export type { PluginStatus } from './plugins/loader.js';
export type { Member } from './peers/finder.js';

// Memory, shares and copies
export { RegionLoan } from './memory/loan.js';
export type { Region } from './memory/region.js';
export { checkCount, concat, layers, View } from './memory/view.js';
export type { Indices, Layers, PageOptions, ViewLike } from './memory/view.js';
export { copyMeta } from './shares/meta.js';
export type { Named } from './shares/names.js';
export type { Allotment } from './shares/quota.js';
export type { Draft, Remote } from './shares/remote.js';
export type { Share, ShareEnded, ShareOptions } from './shares/shares.js';
export type { CeilingOptions } from './transfer/ceiling.js';
export { totalSize } from './transfer/checks.js';
export type { CopyOptions } from './transfer/copies.js';
export type { Notification } from './peers/notification.js';
export { isFailure, pathFromPeer, type Path, type Receipt, type Rejection } from './transfer/receipt.js';
export { percentile, runCopies, type Timing, type TimingOptions } from './transfer/timing.js';
export type { DirectCopies } from './transfer/direct.js';
export type { ExposedView } from './transfer/view-access.js';

// Calls, and the connections that carry them
export { authorities, CALLS, type Hello, type ShareFacts } from './peers/calls.js';
export { descriptorOf, descriptors } from './peers/descriptors.js';
export { checkName, nodesIn, parseShareUrl, parseUrl } from './peers/url.js';
export { defineCalls, fields } from './rpc/define.js';
export { Deframer, frame, type FrameFormat } from './rpc/framing.js';
export { encodeError, ServedCalls } from './rpc/serving.js';
export { rangeSelection, strippedFacts } from './transfer/third-party.js';

// Settings
export { formatAddress, isLoopback, parseAddress } from './config/address.js';
export { cacheFolder } from './config/folders.js';
export { changeKeys, clusterKey, existingKey, storeKey, type KeyChange } from './config/key.js';
export { explainSettings, loadSettings, type ConfigOptions } from './config/load.js';
export { STORE_MEMORY, type Address, type Settings } from './config/settings.js';
export { formatSize, parseSize } from './config/size.js';
export { LIMITS } from './limits.js';
export { VERSION } from './version.js';

// Errors, waiting, files and the process
export { Cancellation, type StopOptions } from './cancellation.js';
export { decodeText } from './config/files.js';
export { writeDeclarations } from './declarations.js';
export { asFarbufError, errnoOf, FarbufError, hasCode, messageOf, orUndefined, type ErrorCode } from './errors.js';
export { applyChanges, flushAll, setAttributes, UPDATE_MARKER } from './file-changes.js';
export { isExecutable, packageText } from './native/addon.js';
export { applyDelta, makeDelta } from './native/value-delta.js';
export { createLogger } from './log.js';
export { getOrAdd, groupBy } from './maps.js';
export { importFile, offerModules } from './modules.js';
export { bindToNumaNode } from './numa.js';
export { checkWritable, folderInTheWay, pathBelow, relativePathFault } from './paths.js';
export { polls, stayAwake } from './polling.js';
export { printable } from './text.js';
export { allSettledOrThrow, deadline, deferred, ignore, paced, within, type Deferred } from './waiting.js';
export * as partialFiles from './partial-files.js';
