import { API_VERSION, GPU_DRIVER, MEMORY_PROVIDER, TRANSPORT } from '../plugin.js';
import type { GpuDriver, MemoryProvider, Move, Plugin, PluginContext, Transport } from '../plugin.js';

/** A plugin that the suite loads last, to see what the other plugins provide. */
export class Probe implements Plugin {
  readonly name = 'conformance-probe';
  readonly apiVersion = API_VERSION;
  transports: Transport[] = [];
  providers: MemoryProvider[] = [];
  drivers: GpuDriver[] = [];
  /** If set, rewrites each `Move` before a one-sided link gets it, to test requests that the core would never make. */
  alter?: (move: Move) => Move;

  setup(ctx: PluginContext<unknown>): void {
    this.transports = ctx.resolveAll(TRANSPORT);
    this.providers = ctx.resolveAll(MEMORY_PROVIDER);
    this.drivers = ctx.resolveAll(GPU_DRIVER);
    for (const transport of this.transports) this.intercept(transport);
  }

  private intercept(transport: Transport): void {
    if (!isOneSided(transport) || intercepted.has(transport)) return;
    intercepted.add(transport);
    const connect = transport.connect.bind(transport);
    transport.connect = async (setup) => {
      const link = await connect(setup);
      if (link.type !== 'one-sided') return link;
      const move = link.move.bind(link);
      link.move = (wanted) => move(this.alter?.(wanted) ?? wanted);
      return link;
    };
  }
}

/** The transports whose `connect` is already wrapped. A plugin may give every node the same transport object. */
const intercepted = new WeakSet<Transport>();

export function isOneSided({ capabilities: { sort, maps } }: Pick<Transport, 'capabilities'>): boolean {
  return sort === 'direct' && !maps;
}
