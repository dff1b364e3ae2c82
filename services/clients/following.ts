import { concat, FarbufError, type StopOptions, type View, type ViewLike } from '../../core/index.js';
import type { Follower, Update } from '../versions/follower.js';
import type { NamedTensors } from '../versions/tensors.js';
import type { ViewSpec } from './views.js';

export type TensorSpecs = readonly { names: string[]; view: ViewSpec; dtype?: string; shape?: number[] }[];

export function namedTensors(specs: TensorSpecs, resolve: (spec: ViewSpec) => ViewLike): NamedTensors {
  return Object.fromEntries(
    specs.flatMap(({ names, view: spec, dtype, shape }) => {
      const view: View = concat(resolve(spec));
      return names.map((name) => [name, { view, dtype, shape }]);
    }),
  );
}

/** One client's followers, each with the last update that it gave. */
export class ClientFollowers {
  private readonly byId = new Map<number, { follower: Follower; update?: Update; updateId?: number }>();

  add(id: number, follower: Follower): void {
    this.byId.set(id, { follower });
  }

  async next(id: number, request: number, options: StopOptions) {
    const entry = this.get(id);
    const update = await entry.follower.next(options);
    if (update) Object.assign(entry, { update, updateId: request });
    return update ? { id: request, version: update.version, bytes: update.bytes, wireBytes: update.wireBytes } : null;
  }

  async apply(id: number, updateId: number, options: StopOptions): Promise<void> {
    const entry = this.get(id);
    if (entry.updateId !== updateId) throw new FarbufError('STALE', 'next() has fetched over this update');
    await entry.update?.apply(options);
  }

  async close(id: number): Promise<void> {
    const entry = this.byId.get(id);
    this.byId.delete(id);
    await entry?.follower.close();
  }

  closeAll(): Promise<void>[] {
    return [...this.byId.keys()].map((id) => this.close(id));
  }

  private get(id: number) {
    const entry = this.byId.get(id);
    if (!entry) throw new FarbufError('CLOSED', 'the follower was closed');
    return entry;
  }
}
