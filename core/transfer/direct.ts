import type { View } from '../memory/view.js';
import type { NativeDirectCopies } from '../native/bindings.js';
import type { Routes } from './routes.js';

/**
 * Lets code in this process, such as Python, start copies without going through JavaScript. Each copy must already have
 * a route. The calling code refers to views by id.
 */
export class DirectCopies {
  /** The address of the table of C functions that native/engine/direct_copies.h declares. */
  readonly table: bigint;
  readonly #native: NativeDirectCopies;
  readonly #routes: Routes;

  /** @internal */
  constructor(native: NativeDirectCopies, routes: Routes) {
    this.#native = native;
    this.#routes = routes;
    this.table = native.table;
  }

  /** Registers a view under `id`. Register a remote view again after a reconnect, or its copies will find no route. */
  define(id: number, { place, layout }: View): void {
    if ('local' in place) return this.#native.defineLocal(id, layout);
    const { access, name } = place.facts;
    this.#native.defineRemote(id, layout, place.id, this.#routes.farSideOf(place), access === 'write', name);
  }

  forget(id: number): void {
    this.#native.forget(id);
  }

  /** Cancels the direct copies in flight, and refuses new ones. */
  close(): void {
    this.#native.close();
  }
}
