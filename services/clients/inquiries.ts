// The client operations that just call one method of the node, and so need no per-client state.
import { concat, encodeError, type StopOptions, type ViewLike } from '../../core/index.js';
import type { BroadcastOptions } from '../broadcast/broadcasts.js';
import type { SyncOptions } from '../files/copy.js';
import type { SurveyRoute } from '../measuring/survey.js';
import type { FarbufNode } from '../node.js';
import { namedTensors, type TensorSpecs } from './following.js';
import type { ViewSpec } from './views.js';

type Peer = { peer: string };
type Ends = { from: ViewSpec; to: ViewSpec; transport: string };
type Destination = BroadcastOptions & { url: string };

export function inquiries(node: FarbufNode, view: (spec: ViewSpec) => ViewLike, stop: StopOptions) {
  const one = (spec: ViewSpec) => concat(view(spec));
  return {
    list: ({ url }: { url: string }) => node.list(url, stop),
    remove: ({ url }: { url: string }) => node.remove(url, stop),
    sync(args: SyncOptions & { source: string; destination: string }) {
      const { source, destination, exclude, base, memory, inPlace, dryRun, transport, compress } = args;
      const options = { delete: args.delete, exclude, base, memory, inPlace, dryRun, transport, compress };
      return node.sync(source, destination, { ...options, ...stop });
    },
    members: () => node.members(stop),
    describe: ({ peer }: Peer) => node.describe(peer, stop),
    status: ({ peer }: Partial<Peer>) => node.status(peer, stop),
    diagnose: ({ peer }: Peer) => node.diagnose(peer, stop),
    usage: ({ peer }: Partial<Peer>) => node.usage(peer, stop),
    survey: ({ peer, route }: Partial<Peer> & { route?: SurveyRoute }) => node.survey({ peer, route, ...stop }),
    room: ({ peer, memory }: Peer & { memory?: string }) => node.room(peer, { memory, ...stop }),
    publish: ({ name, memory, ...given }: { name: string; memory?: string; tensors?: TensorSpecs; view: ViewSpec }) =>
      node.publish(name, given.tensors ? namedTensors(given.tensors, view) : one(given.view), { memory, ...stop }),
    drain: () => node.drain(),
    gpu: ({ memory }: { memory: string }) => node.gpu(memory).device,
    equal: ({ from, to, transport }: Ends) => node.equal(view(from), view(to), { transport, ...stop }),
    time: ({ from, to, transport, milliseconds, depth }: Ends & { milliseconds: number; depth?: number }) =>
      node.time(one(from), one(to), { transport, milliseconds, depth, ...stop }),
    ceiling: ({ from, to, remote, transport, milliseconds }: Ends & { remote: ViewSpec; milliseconds: number }) =>
      node.ceiling(one(from), one(to), { remote: one(remote), transport, milliseconds }),
    async broadcast({ from, url, memory, meta, inPlace, transport, compress }: Destination & { from: ViewSpec }) {
      const receipt = await node.broadcast(view(from), url, { memory, meta, inPlace, transport, compress, ...stop });
      return { ...receipt, failed: receipt.failed.map((it) => ({ ...it, error: encodeError(it.error, 'INTERNAL') })) };
    },
  };
}
