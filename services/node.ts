// The node that `open()` returns: the core, with a method for each built-in service.
import { CoreNode, openCore, type CoreOptions, type Distribution, type StopOptions, type View } from '../core/index.js';
import {
  broadcast,
  type BroadcastOptions,
  type BroadcastReceipt,
  type BroadcastSource,
} from './broadcast/broadcasts.js';
import { localClients } from './clients/listener.js';
import { sync, type SyncOptions } from './files/copy.js';
import type { FileCopyResult, ManyResult } from './files/results.js';
import { folders } from './folders/service.js';
import { surveys, type Survey, type SurveyRoute } from './measuring/survey.js';
import type { Usage } from './measuring/usage.js';
import { openTensors, type Tensors } from './models/tensors.js';
import { drain } from './operating/drain.js';
import { metrics } from './operating/metrics.js';
import { statuses, type Diagnosis, type NodeStatus } from './operating/status.js';
import type { Follower, FollowOptions } from './versions/follower.js';
import type { NamedTensors } from './versions/tensors.js';
import { versions, type PublishOptions, type Version } from './versions/versions.js';

export interface OpenOptions extends CoreOptions {
  /** Called when a peer asks this node for a diagnosis with `node.diagnose()`. Its result is sent to that peer. */
  diagnose?: () => Promise<Diagnosis[]>;
}

/** The type of the package's `open()`, which loads the built-in plugins. Services use it to open their own nodes. */
export type Open = (options: OpenOptions) => Promise<FarbufNode>;

/** One participant in a cluster. It keeps the process alive until it is closed. */
export class FarbufNode extends CoreNode {
  /** `host:port` of the Prometheus endpoint, if the `metrics` setting is on. */
  readonly metricsAddress?: string;

  /** Lists a model's tensors on a peer, as views. `url` names a safetensors file, an index of shards, or a folder. */
  tensors(url: string): Promise<Tensors>;
  tensors(url: string, options?: StopOptions): Promise<Tensors>;
  async tensors(url: string, options: StopOptions = {}): Promise<Tensors> {
    return openTensors(this, url, options);
  }

  /**
   * Copies the source to `far://a,b,c/NAME` on each listed node or, with `*`, on every other node. The
   * nodes pass the bytes on to each other, and each copy is verified. A node that fails does not stop
   * the rest: see the receipt's `failed`.
   */
  async broadcast(from: BroadcastSource, url: string, options: BroadcastOptions = {}): Promise<BroadcastReceipt> {
    return this.service(broadcast).send(from, url, options);
  }

  /**
   * `farbuf cp -r`: replaces a folder as a whole, by sending what differs. Each end is a path or a URL. With
   * `far://a,b,c/NAME`, a node that fails does not stop the rest: see the result's `verified` and `nodes`.
   */
  async sync(from: string, to: string, options: SyncOptions = {}): Promise<FileCopyResult | ManyResult> {
    return sync(this, from, to, options);
  }

  /**
   * Publishes the tensors' current values as the next version of `name`. The caller may change the tensors once the
   * promise resolves. After the first version, `tensors` may be one view that joins them all, in their original order.
   */
  async publish(name: string, tensors: NamedTensors | View, options: PublishOptions = {}): Promise<Version> {
    return this.service(versions).publish(name, tensors, options);
  }

  /**
   * Returns a follower that updates local tensors to the versions published at `url`. It does not connect until
   * `next()`. Without `tensors`, it fetches everything that is published, and `update.read()` copies tensors out.
   */
  follow(url: string, tensors?: NamedTensors, options: FollowOptions = {}): Follower {
    return this.service(versions).follow(url, tensors, options);
  }

  /** Reports the version, GPUs, memory, shares and connections of this node or a peer. */
  async status(peer?: string, options: StopOptions = {}): Promise<NodeStatus> {
    return this.service(statuses).of(peer, options);
  }

  /** Runs doctor's checks on a peer, and returns the results. The peer must be running `farbuf serve`. */
  async diagnose(peer: string, options: StopOptions = {}): Promise<Diagnosis[]> {
    return this.service(statuses).diagnose(peer, options);
  }

  /**
   * Describes the hardware and software of this node or a peer. With `route`, also lists the NIC ports that
   * `route.transport` would use for `route.memory`.
   */
  async survey({
    peer,
    route,
    ...options
  }: { peer?: string; route?: SurveyRoute } & StopOptions = {}): Promise<Survey> {
    return this.service(surveys).of(peer, route, options);
  }

  /** How much CPU time this process or a peer's has used. */
  async usage(peer?: string, options: StopOptions = {}): Promise<Usage> {
    return this.service(surveys).usage(peer, options);
  }
}

export async function openNode(
  plugins: Pick<Distribution<FarbufNode>, 'plugins' | 'unlistedPlugins'>,
  { diagnose, ...options }: OpenOptions,
): Promise<FarbufNode> {
  const services = [statuses, surveys, broadcast, folders, versions, localClients, drain, metrics];
  const node = await openCore({ ...plugins, Node: FarbufNode, services }, options);
  node.service(statuses).runChecks = diagnose;
  return Object.assign(node, { metricsAddress: node.service(metrics).server?.address });
}
