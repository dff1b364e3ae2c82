// Binds memory windows for one link.
import { ignore } from '../../plugin.js';
import { addon, type GrantHandle, type RailHandle, type Window } from './addon.js';
import type { OpenRail } from './attempt.js';
import { openBeside } from './connect.js';
import type { Nic } from './ports.js';

const BINDS_IN_FLIGHT = 128;

/** A bind is posted to a queue pair, and one that fails breaks it. So each NIC has one that carries no copies. */
export class Binders {
  /** Resolves when the NIC's binder is next free, to its handle if it is open. */
  readonly #free = new Map<Nic, Promise<RailHandle | void>>();

  /** Returns the windows' keys. `rail` is any working rail of their NIC. */
  bind(rail: OpenRail, grant: GrantHandle, windows: readonly Window[]): Promise<number[]> {
    const turn = Promise.resolve(this.#free.get(rail.nic)).then(async (open) => {
      // It sends no packet, so any path that the NIC accepts will do.
      const binder = open || (await openBeside(rail, BINDS_IN_FLIGHT)).handle;
      try {
        return { binder, keys: await addon().grantWindows(grant, binder, windows) };
      } catch (error) {
        await addon().closeRail(binder);
        throw error;
      }
    });
    this.#free.set(
      rail.nic,
      turn.then(({ binder }) => binder, ignore),
    );
    return turn.then(({ keys }) => keys);
  }

  /** Call it once every grant is revoked. */
  async close(): Promise<void> {
    for (const binder of await Promise.all(this.#free.values())) if (binder) await addon().closeRail(binder);
  }
}
