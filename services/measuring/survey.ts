import { arch, availableParallelism, cpus, release, totalmem, type } from 'node:os';
import * as z from 'zod';
import {
  defineCalls,
  fields,
  GPU_DRIVER,
  SURVEYOR,
  TRANSPORT,
  type PeerConnection,
  type Service,
  type ServiceContext,
  type StopOptions,
  type TransportFacts,
} from '../../core/index.js';
import { readUsage, type Usage } from './usage.js';

const { text, count, nothing, listOf } = fields;
const port = z.object({
  name: text,
  bytesPerSecond: z.number().optional(),
  pcieBytesPerSecond: z.number().optional(),
  distance: z.enum(['PIX', 'PXB', 'PHB', 'NODE', 'SYS']).optional(),
});

const CALLS = defineCalls({
  survey: {
    args: z.object({ route: z.object({ transport: text, memory: text }).optional() }),
    result: z.object({ environment: z.record(text, text), ports: listOf(port), streams: count.optional() }),
  },
  usage: {
    args: nothing,
    result: z.object({
      clock: z.number(),
      cores: count,
      cpu: z.number(),
      eventLoop: z.number(),
      threads: z.record(text, z.number()),
    }),
  },
});

export interface SurveyRoute {
  readonly transport: string;
  /** The kind of memory at the end that is surveyed. */
  readonly memory: string;
}

export interface Survey extends TransportFacts {
  readonly environment: Readonly<Record<string, string>>;
  /** The number of parallel streams for large copies. Set only when a peer answers about a stream transport. */
  readonly streams?: number;
}

export const surveys: Service<Surveys> = { name: 'survey', setup: (ctx) => new Surveys(ctx) };

/** Reports this node's hardware, software and CPU use, both to the local program and to peers. */
class Surveys {
  constructor(private readonly ctx: ServiceContext) {
    ctx.handle(CALLS.usage, readUsage);
    ctx.handle(CALLS.survey, async ({ route }, caller) => {
      const { ports, environment } = await this.own(route);
      return { ports: [...ports], environment, streams: this.streams(route, caller) };
    });
  }

  of(peer: string | undefined, route: SurveyRoute | undefined, options: StopOptions): Promise<Survey> {
    return peer === undefined ? this.own(route) : this.ctx.peers.ask(peer, CALLS.survey, { route }, options);
  }

  async usage(peer: string | undefined, options: StopOptions): Promise<Usage> {
    return peer === undefined ? readUsage() : this.ctx.peers.ask(peer, CALLS.usage, null, options);
  }

  private async own(route?: SurveyRoute): Promise<Survey> {
    const surveyors = this.ctx.resolveAll(SURVEYOR);
    const gpus = this.ctx.resolveAll(GPU_DRIVER).flatMap((driver) => driver.devices());
    const parts = [
      {
        system: `${type()} ${release()} ${arch()}`,
        cpu: cpus()[0]?.model,
        cores: availableParallelism(),
        memory: `${Math.round(totalmem() / 2 ** 30)} GiB`,
        node: process.versions.node,
      },
      ...gpus.map(({ kind, model, busId }) => ({ [kind]: busId ? `${model} at ${busId}` : model })),
      ...(await Promise.all(surveyors.map((it) => it.environment?.()))),
    ];
    const known = parts.flatMap((part) => Object.entries(part ?? {})).filter(([, value]) => value !== undefined);
    const environment = Object.fromEntries(known.map(([name, value]) => [name, String(value)]));
    if (!route) return { environment, ports: [] };

    const kind = this.ctx.state.memory(route.memory);
    const answers = await Promise.all(surveyors.map((it) => it.transport?.(route.transport, kind)));
    return Object.assign({ environment, ports: [] }, ...answers);
  }

  private streams(route: SurveyRoute | undefined, caller: PeerConnection): number | undefined {
    const transport = this.ctx.resolveAll(TRANSPORT).find(({ name }) => name === route?.transport);
    return transport?.capabilities.sort === 'stream' ? caller.streams : undefined;
  }
}
