import type { Logger, Transport } from '../../plugin.js';
import { addon } from './addon.js';
import { RegistrationCache } from './cache.js';
import { connectRails } from './connect.js';
import { VerbsLink, type Resources } from './link.js';
import type { Machine } from './machine.js';
import type { Options } from './options.js';
import type { Nic, Nics } from './ports.js';
import { nearest } from './topology.js';

export function resourcesFor(machine: Machine, options: Options): Resources {
  const choices = new Map<string, readonly Nic[]>();
  return {
    options,
    cache: new RegistrationCache(options),
    nearest(busId, candidates) {
      const question = [busId, ...candidates.map(({ name }) => name)].join(' ');
      const choice = choices.get(question) ?? nearest(machine, busId, candidates, ({ name }) => name);
      choices.set(question, choice);
      return choice;
    },
  };
}

export function verbsTransport(nics: Nics, resources: Resources, log: Logger): Transport {
  return {
    name: 'verbs',
    capabilities: { sort: 'direct', scope: 'network', bytesPerSecond: 25e9 },
    async connect(setup) {
      const rails = await connectRails(setup, nics, resources.options, log);
      try {
        return new VerbsLink(rails, resources);
      } catch (error) {
        await Promise.all(rails.map(({ handle }) => addon().closeRail(handle)));
        throw error;
      }
    },
  };
}
