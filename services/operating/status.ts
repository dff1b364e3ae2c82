import { createHash } from 'node:crypto';
import { readdirSync } from 'node:fs';
import * as z from 'zod';
import {
  defineCalls,
  FarbufError,
  fields,
  GPU_DRIVER,
  orUndefined,
  VERSION,
  type ResultOf,
  type Service,
  type ServiceContext,
  type StopOptions,
} from '../../core/index.js';

/** How long a diagnosis may take. It is long because the checks run one after another and report no progress. */
const LONGEST_DIAGNOSIS_MS = 120_000;

const { text, count, json, nothing, listOf } = fields;
const CALLS = defineCalls({
  status: {
    args: nothing,
    result: z.object({
      name: text,
      version: text,
      platform: text,
      /** Identifies the machine. It is the same for all nodes under one running kernel. */
      machine: text,
      /** The node's uptime. */
      seconds: z.number(),
      gpus: listOf(z.object({ kind: text, model: text, memoryBytes: z.number() })),
      /** `room` is how many bytes peers may still allocate. It is null if measuring would lock others out of a GPU. */
      memories: listOf(z.object({ name: text, capacity: z.number(), room: z.number().nullable() })),
      shares: z.object({ count, bytes: z.number() }),
      plugins: listOf(
        z.object({
          name: text,
          available: z.boolean(),
          reason: text.optional(),
          fix: text.optional(),
          transports: listOf(text),
        }),
      ),
      /** The fingerprints of the cluster keys that the node accepts. The key that it connects with comes first. */
      keys: z.array(text),
      draining: z.boolean(),
      /** The number of nodes in this node's copy of the directory. */
      entries: count,
      peers: count,
      links: count,
      descriptors: count.optional(),
      residentBytes: count,
      /** Each service's own status, keyed by the service's name. Absent if no service reports one. */
      services: z.record(text, json).optional(),
    }),
  },
  diagnose: {
    args: nothing,
    result: listOf(
      z.object({
        name: text,
        status: z.enum(['ok', 'warning', 'failure', 'unknown']),
        evidence: text,
        fix: text.optional(),
      }),
    ),
  },
});

type Result<Name extends keyof typeof CALLS> = ResultOf<(typeof CALLS)[Name]>;
export type NodeStatus = Result<'status'>;
export type Diagnosis = Result<'diagnose'>[number];

export const statuses: Service<Statuses> = { name: 'status', setup: (ctx) => new Statuses(ctx) };

/** Answers `status` and `diagnose`, both for the local program and for peers. */
class Statuses {
  /** Runs doctor's checks when a peer calls `diagnose`. If it is unset, such calls are refused. */
  runChecks?: () => Promise<Diagnosis[]>;
  private readonly opened = performance.now();

  constructor(private readonly ctx: ServiceContext) {
    ctx.handle(CALLS.status, () => this.own());
    ctx.handle(CALLS.diagnose, (_args, _caller, call) => {
      call.keepAlive(LONGEST_DIAGNOSIS_MS);
      if (this.runChecks) return this.runChecks();
      throw new FarbufError('UNAVAILABLE', 'it runs no checks for peers', { fix: 'Run "farbuf doctor" there' });
    });
  }

  of(peer: string | undefined, options: StopOptions): Promise<NodeStatus> {
    return peer === undefined ? this.own() : this.ctx.peers.ask(peer, CALLS.status, null, options);
  }

  diagnose(peer: string, options: StopOptions): Promise<Diagnosis[]> {
    return this.ctx.peers.ask(peer, CALLS.diagnose, null, options);
  }

  private async own(): Promise<NodeStatus> {
    const { node, state } = this.ctx;
    const { name, host } = state.identity;
    const gpus = this.ctx.resolveAll(GPU_DRIVER).flatMap((driver) => driver.devices());
    const services = state.services();
    return {
      name,
      version: VERSION,
      platform: `${process.platform}-${process.arch}`,
      machine: createHash('sha256').update(host).digest('hex').slice(0, 16),
      seconds: (performance.now() - this.opened) / 1000,
      gpus: gpus.map(({ kind, model, memoryBytes }) => ({ kind, model, memoryBytes })),
      ...(await state.inventory()),
      plugins: node.plugins.map((it) => ({
        name: it.name,
        available: it.available,
        reason: it.reason?.slice(0, 4096),
        fix: it.fix,
        transports: [...it.transports],
      })),
      keys: await state.keys(),
      draining: state.draining,
      entries: state.directory?.entries ?? 0,
      peers: state.peers,
      links: state.links,
      descriptors: orUndefined(() => readdirSync('/dev/fd').length - 1),
      residentBytes: process.memoryUsage.rss(),
      ...(Object.keys(services).length > 0 && { services }),
    };
  }
}
