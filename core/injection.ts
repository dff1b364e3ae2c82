import './tokens.js';
import { Lifecycle, scoped } from 'tsyringe';

export { inject } from 'tsyringe';

/** Decorates a class so that each node gets one instance of it. */
export const perNode = () => scoped(Lifecycle.ContainerScoped);
