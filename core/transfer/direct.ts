import type { View } from '../memory/view.js';
import type { NativeDirectCopies } from '../native/bindings.js';
import type { Routes } from './routes.js';

/** Lets other code in this process, such as Python, copy on known routes without JavaScript. It names views by number. */
export class DirectCopies {
  /** The address of the C functions in native/engine/direct_copies.h. */
  readonly table: bigint;
  readonly #native: NativeDirectCopies;
  readonly #routes: Routes;

  /** @internal */
  constructor(native: NativeDirectCopies, routes: Routes) {
    this.#native = native;
    this.#routes = routes;
    this.table = native.table;
  }

  /** Define a remote view again after its peer has reconnected, or its copies find no route. */
  define(id: number, { place, layout }: View): void {
    if ('local' in place) return this.#native.defineLocal(id, layout);
    const { access, name } = place.facts;
    this.#native.defineRemote(id, layout, place.id, this.#routes.farSideOf(place), access === 'write', name);
  }

  forget(id: number): void {
    this.#native.forget(id);
  }

  /** Cancels its copies, and starts no more. */
  close(): void {
    this.#native.close();
  }
}
