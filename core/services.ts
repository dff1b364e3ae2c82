import type { DependencyContainer } from 'tsyringe';
import * as z from 'zod';
import { Cancellation, type StopOptions } from './cancellation.js';
import type { Settings } from './config/settings.js';
import type { Json, Logger } from './contracts/plugin.js';
import type { Call, OperationHandler, Service, ServiceContext, ServiceHooks } from './contracts/service.js';
import { asFarbufError, FarbufError, messageOf } from './errors.js';
import { Events } from './events.js';
import { inject, LOGGER, perNode, SETTINGS } from './injection.js';
import type { CoreNode } from './node.js';
import { PeerFinder } from './peers/finder.js';
import { Peers } from './peers/peers.js';
import { resolveEach } from './plugins/loader.js';
import { NameAccess } from './shares/name-access.js';
import { NodeState } from './state.js';
import { ViewAccess } from './transfer/view-access.js';
import { answered } from './waiting.js';

/** Sets up, starts, drains and stops a node's services, and dispatches local clients' operations to them. */
@perNode()
export class Services {
  private readonly instances = new Map<Service, ServiceHooks>();
  private readonly operations = new Map<string, { readonly call: Call; readonly handler: OperationHandler<Call> }>();
  private readonly started: [Service, ServiceHooks][] = [];
  private draining?: Cancellation;

  constructor(
    @inject(SETTINGS) private readonly settings: Settings,
    @inject(LOGGER) private readonly log: Logger,
  ) {}

  /** Runs every `setup` before the first `await`, so all handlers are registered before a peer's call can arrive. */
  async start(services: readonly Service[], node: CoreNode, container: DependencyContainer): Promise<void> {
    const ctx = this.contextFor(node, container);
    for (const service of services) {
      try {
        if ([...this.instances.keys()].some(({ name }) => name === service.name))
          throw new FarbufError('CONFIG', 'another service has the same name');
        this.instances.set(service, service.setup(ctx) ?? {});
      } catch (error) {
        const { reason, fix } = asFarbufError(error, 'CONFIG');
        throw new FarbufError('CONFIG', `service "${service.name}" cannot be used: ${reason}`, { fix, cause: error });
      }
    }
    for (const [service, instance] of this.instances) {
      await instance.start?.();
      this.started.push([service, instance]);
    }
  }

  get<Instance extends object>(service: Service<Instance>): Instance {
    const instance = this.instances.get(service);
    if (instance) return instance as Instance;
    throw new FarbufError('NOT_FOUND', `this node has no service "${service?.name}"`, {
      fix: 'List the plugin that provides it in "plugins"',
    });
  }

  /** Drains the services in order, and says whether all finished within `timeouts.drain`. */
  drain(): Promise<boolean> {
    return Cancellation.during({ timeout: this.settings.timeouts.drain }, async (deadline) => {
      this.draining = deadline;
      let finished = true;
      for (const [, instance] of this.started) {
        const draining = deadline.race(Promise.resolve().then(() => instance.drain?.(deadline) ?? true));
        if (!(await draining.catch(() => false))) finished = false;
      }
      if (deadline.reason?.code === 'TIMEOUT')
        this.log.warn(`peers may still be copying after ${this.settings.timeouts.drain} ms of draining`, {
          event: 'drain-timeout',
        });
      return finished;
    });
  }

  async stop(reason: FarbufError): Promise<void> {
    this.draining?.stop(reason);
    for (const [{ name }, instance] of this.started.splice(0).reverse()) {
      const stopping = Promise.resolve().then(() => instance.stop?.());
      await answered(this.settings.timeouts.stall, stopping, 'it').catch((error) =>
        this.log.warn(`service "${name}" did not stop: ${messageOf(error)}`),
      );
    }
  }

  statuses(): Record<string, Json> {
    return Object.fromEntries(this.started.flatMap(([{ name }, it]) => (it.status ? [[name, it.status()]] : [])));
  }

  private contextFor(node: CoreNode, container: DependencyContainer): ServiceContext {
    const [peers, events] = [container.resolve(Peers), container.resolve(Events)];
    return {
      node,
      settings: this.settings,
      log: this.log,
      peers: container.resolve(PeerFinder),
      views: container.resolve(ViewAccess),
      names: container.resolve(NameAccess),
      state: new NodeState(container, () => this.statuses()),
      handle: (call, handler) => peers.handle(call, handler),
      operation: (call, handler) => {
        if (this.operations.has(call.name))
          throw new FarbufError('CONFIG', `the operation "${call.name}" is defined already`);
        this.operations.set(call.name, { call, handler: handler as OperationHandler<Call> });
      },
      runOperation: (name, args, options) => this.runOperation(name, args, options),
      on: (event, listener) => events.on(event, listener),
      resolveAll: (token) => resolveEach(container, token),
    };
  }

  private runOperation(name: string, args: unknown, options: StopOptions): Promise<unknown> | undefined {
    const operation = this.operations.get(name);
    if (!operation) return undefined;
    const run = async (cancellation: Cancellation) => {
      const { success, data, error } = operation.call.args.safeParse(args);
      if (!success) throw new FarbufError('INVALID', `the arguments of "${name}" are wrong: ${z.prettifyError(error)}`);
      return cancellation.race(Promise.resolve(operation.handler(data, { cancellation })));
    };
    return Cancellation.during(options, run, 'the call');
  }
}
