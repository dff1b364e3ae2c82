// The core's calls in version 1 of the control protocol. Unknown fields are ignored.
import * as z from 'zod';
import { LIMITS } from '../limits.js';
import { defineCalls, fields } from '../rpc/define.js';

export const PROTOCOL_VERSION = 1;

const { text, count, json, nothing, listOf } = fields;
const shareId = z.string().regex(/^[0-9a-f]{16}$/);
/** A layout as the data protocol encodes it, in base64. */
const selection = z.string();

export const authorities = listOf(text).refine(({ length }) => length <= LIMITS.addresses);

const memory = z.object({
  name: text,
  provider: text,
  capacity: z.number(),
  cpu: z.boolean(),
  pcieLegs: count.nullable(),
  handle: text.optional(),
  deviceId: text.optional(),
  bounces: z.boolean().optional(),
  exclusive: z.boolean().optional(),
});

const hello = z.object({
  name: text,
  /** Different for every run of a node. */
  instance: text,
  /** Equal for processes under one running kernel. */
  host: text,
  /** It cannot read its kernel's boot id, so `host` is only a host name. */
  hostUnknown: z.boolean().optional(),
  user: z.int(),
  /** How others may reach it, as in a URL. */
  authority: text,
  memories: listOf(memory),
  transports: listOf(z.object({ name: text, bytesPerSecond: z.number(), versions: z.record(text, text).optional() })),
  /** The transports that its plugins could not provide. */
  missing: listOf(z.object({ name: text, reason: text, fix: text })).optional(),
  streams: z.int().min(1).max(64).optional(),
  cores: z.int().min(1),
  /** The newest version of the data protocol that it speaks; by default 1. */
  dataVersion: z.int().min(1).optional(),
  encrypt: z.boolean(),
  peerTimeout: z.number().positive(),
});

const listing = z.object({
  name: text,
  size: count,
  memory: text,
  access: z.enum(['read', 'write']),
  removable: z.boolean(),
});

const share = listing.extend({
  id: shareId,
  handles: listOf(text),
  parts: listOf(count).optional(),
  meta: json.optional(),
  /** Set for a lease. */
  ttl: z.number().optional(),
});

const registration = z.object({ route: text, reason: text.optional() });

const path = z.object({
  registration: z.object({ source: registration, destination: registration }).optional(),
  transport: text,
  hostCopies: count,
  pcieCrossings: count.nullable(),
  rejected: listOf(z.object({ transport: text, reason: text, fix: text })),
});

export const repeat = z.object({ milliseconds: z.number().min(0).max(60_000), depth: z.int().min(1).max(64) });
const timing = z.object({ copies: count, seconds: z.number(), p50Us: z.number(), p99Us: z.number() });

export const CALLS = defineCalls({
  hello: { args: hello, result: hello },

  lookup: { args: z.object({ name: text }), result: share, startsWork: true },
  list: {
    args: z.object({ prefix: text }),
    result: listOf(listing.extend({ incomplete: z.boolean().optional(), unreadable: text.optional() })),
  },
  room: { args: z.object({ memory: text.optional() }), result: z.object({ memory: text, bytes: z.number() }) },
  create: {
    args: z.object({
      name: text,
      size: count,
      memory: text.optional(),
      meta: json.optional(),
      inPlace: z.boolean().optional(),
      /** Refuse a new name that other names have as their folder. */
      asFile: z.boolean().optional(),
    }),
    result: share,
    startsWork: true,
  },
  commit: { args: z.object({ id: shareId }), result: nothing },
  discard: { args: z.object({ id: shareId }), result: nothing },
  /** For a lease: ends it, or starts its ttl again. */
  release: { args: z.object({ id: shareId }), result: nothing },
  renew: { args: z.object({ id: shareId }), result: nothing },
  remove: { args: z.object({ name: text }), result: nothing },

  /** Only the client starts a link's set-up, so the two ends never start one each. */
  openLink: { args: z.object({ transport: text, id: text }), result: nothing },
  wantLink: { args: z.object({ transport: text, broken: text.optional() }), result: nothing },
  /** From the client. The other end answers whether it agrees. */
  retireLink: { args: z.object({ transport: text, id: text }), result: z.boolean() },
  /** How long ago the callee last moved bytes on its one-sided links to the caller: 0 while it does, null if never. */
  lastMove: { args: nothing, result: z.number().nullable() },
  prove: { args: z.object({ nonce: z.string().max(64) }), result: z.array(text).max(16) },
  leave: { args: z.object({}), result: z.boolean() },
  exchange: { args: z.object({ id: text, value: json.optional() }), result: nothing },
  /** With `transport`, asks for a key to the share; without, only whether the share still stands. */
  grant: {
    args: z.object({ id: shareId, transport: text.optional() }),
    result: z
      .object({ key: json, selection, registration: registration.optional(), flush: z.boolean().optional() })
      .nullable(),
  },
  /** Makes what was written with a key visible to the share's device, where the grant asked for that. */
  flush: { args: z.object({ id: shareId }), result: nothing },
  /** Answered once that link is closed and its keys are withdrawn. */
  dropLink: { args: z.object({ transport: text, id: text }), result: nothing },

  /** Copies between one of the callee's shares and a share of a third node, or of the callee itself. */
  copy: {
    args: z.object({
      op: z.enum(['read', 'write']),
      own: z.object({ id: shareId, selection }),
      other: z.object({ share, selection, instance: text, authorities }),
      transport: text.optional(),
      zeroCopy: z.boolean().optional(),
      /** Afterwards, answer with a hash of the checksums of `own`. */
      digest: z.boolean().optional(),
      /** Copy again and again, and answer with the times. */
      repeat: repeat.optional(),
      /** The caller's `timeouts.stall`, which applies where it is shorter than the callee's. */
      stall: z.number().positive().optional(),
    }),
    result: z.union([
      z.object({ path, digest: text.optional(), timing: timing.optional() }),
      z.object({ unreachable: text }),
    ]),
  },
});

export type Hello = z.infer<typeof hello>;
export type MemoryFacts = z.infer<typeof memory>;
export type ShareFacts = z.infer<typeof share>;
