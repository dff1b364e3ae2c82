import './tokens.js';
import { Lifecycle, scoped } from 'tsyringe';

export { inject } from 'tsyringe';

/** A class of which each node has one. */
export const perNode = () => scoped(Lifecycle.ContainerScoped);
