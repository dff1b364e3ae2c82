// Dependency injection. A class is its own injection token. The tokens below are for the node's other values.
// Do not export types from here. Public .d.ts files would then import reflect-metadata, which `farbuf types` omits.
import 'reflect-metadata'; // must load before tsyringe
import { Lifecycle, scoped } from 'tsyringe';
import { NODE_SETTINGS } from './contracts/plugin.js';

export { container as rootContainer, inject, injectAll } from 'tsyringe';

export const SETTINGS = NODE_SETTINGS.name;
export const LOGGER = 'farbuf.logger';
export const IDENTITY = 'farbuf.identity';

/** Decorates a class so that each node gets one instance of it. */
export const perNode = () => scoped(Lifecycle.ContainerScoped);
