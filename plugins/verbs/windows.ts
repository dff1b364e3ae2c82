// Binds memory windows for one link.
import { ignore } from '../../plugin.js';
import { addon, type GrantHandle, type RailHandle, type Window } from './addon.js';
import type { OpenRail } from './attempt.js';
import { openBeside } from './connect.js';
import type { Nic } from './ports.js';

const BINDS_IN_FLIGHT = 128;

/** Keeps a "binder" for each NIC: a queue pair used only for binds, because a failed bind breaks its queue pair. */
export class Binders {
  /** A promise per NIC that resolves when its latest bind ends. The value is the binder, unless the bind failed. */
  readonly #free = new Map<Nic, Promise<RailHandle | void>>();

  /** Binds the windows and returns their keys. `rail` is any working rail on the NIC that registered their memory. */
  bind(rail: OpenRail, grant: GrantHandle, windows: readonly Window[]): Promise<number[]> {
    const turn = Promise.resolve(this.#free.get(rail.nic)).then(async (open) => {
      // A binder sends no packets, so any valid address will do. Connect it to itself, using the path of `rail`.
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

  /** Closes the binders. Call it only after every grant has been revoked. */
  async close(): Promise<void> {
    for (const binder of await Promise.all(this.#free.values())) if (binder) await addon().closeRail(binder);
  }
}
