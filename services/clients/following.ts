import { concat, FarbufError, type StopOptions, type View, type ViewLike } from '../../core/index.js';
import type { Follower, Update } from '../versions/follower.js';
import type { NamedTensors, Tensor } from '../versions/tensors.js';
import type { ViewSpec } from './views.js';

export type TensorSpecs = readonly (Omit<Tensor, 'view'> & { names: string[]; view: ViewSpec })[];

export function namedTensors(specs: TensorSpecs, resolve: (spec: ViewSpec) => ViewLike): NamedTensors {
  return Object.fromEntries(
    specs.flatMap(({ names, view: spec, dtype, shape, offsets }) => {
      const view: View = concat(resolve(spec));
      return names.map((name) => [name, { view, dtype, shape, offsets }]);
    }),
  );
}

/** The followers that one client has opened, each with the last update that its `next` returned. */
export class ClientFollowers {
  private readonly byId = new Map<number, { follower: Follower; update?: Update; updateId?: number }>();

  add(id: number, follower: Follower): void {
    this.byId.set(id, { follower });
  }

  async next(id: number, request: number, options: StopOptions) {
    const entry = this.get(id);
    const update = await entry.follower.next(options);
    if (!update) return null;
    Object.assign(entry, { update, updateId: request });
    const { version, bytes, wireBytes, tensors } = update;
    return { id: request, version, bytes, wireBytes, tensors };
  }

  update(ids: { follower: number; update: number }): Update {
    const { update, updateId } = this.get(ids.follower);
    if (!update || updateId !== ids.update) throw new FarbufError('STALE', 'next() has fetched over this update');
    return update;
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
