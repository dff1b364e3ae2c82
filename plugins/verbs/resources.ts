import { RegistrationCache } from './cache.js';
import type { Machine } from './machine.js';
import type { Options } from './options.js';
import { nearnessOf } from './placement.js';
import type { Survey } from './ports.js';
import type { Nearness } from './questions.js';

/** The settings and caches that all of a node's RDMA links use. */
export interface Resources {
  readonly options: Options;
  readonly machine: Machine;
  readonly cache: RegistrationCache;
  /** Ranks the RDMA ports listed in `survey` by their PCIe distance from the device at `busId`. Caches the result. */
  nearness(survey: Survey, busId?: string): Nearness;
}

export function resourcesFor(machine: Machine, options: Options): Resources {
  const known = new WeakMap<Survey, Map<string | undefined, Nearness>>();
  return {
    options,
    machine,
    cache: new RegistrationCache(options),
    nearness(survey, busId) {
      const byDevice = known.get(survey) ?? new Map<string | undefined, Nearness>();
      const nearness = byDevice.get(busId) ?? nearnessOf(machine, survey, options.nearest ? busId : undefined);
      known.set(survey, byDevice.set(busId, nearness));
      return nearness;
    },
  };
}
