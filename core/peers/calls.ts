// The core's calls in version 1 of the control protocol. Unknown fields are ignored.
import * as z from 'zod';
import { LIMITS } from '../limits.js';
import { defineCalls, fields } from '../rpc/define.js';

export const PROTOCOL_VERSION = 1;

const { text, count, json, nothing, listOf } = fields;
const shareId = z.string().regex(/^[0-9a-f]{16}$/);
/** A list of pieces within a share, encoded as in the data protocol and then in base64. */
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
  /** A random id that changes whenever the node restarts. */
  instance: text,
  /** Identifies the machine. It is the same for all processes under one running OS kernel. */
  host: text,
  /** The boot session's UUID on macOS. It identifies the machine, since `host` is only a host name on a Mac. */
  bootSession: text.optional(),
  /** Set if the node cannot read its kernel's boot id, in which case `host` is only a host name. */
  hostUnknown: z.boolean().optional(),
  user: z.int(),
  /** The node part of a URL by which others can reach this node. */
  authority: text,
  memories: listOf(memory),
  transports: listOf(z.object({ name: text, bytesPerSecond: z.number(), versions: z.record(text, text).optional() })),
  /** The transports that the node's plugins could not provide, each with the reason. */
  missing: listOf(z.object({ name: text, reason: text, fix: text })).optional(),
  streams: z.int().min(1).max(64).optional(),
  cores: z.int().min(1),
  /** The newest version of the data protocol that the node speaks. The default is 1. */
  dataVersion: z.int().min(1).optional(),
  /** Whether the node's engine can run TLS itself. If not, `tls` links are encrypted in JavaScript. */
  engineEncrypts: z.boolean().optional(),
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
  /** The time to live in milliseconds, if the share is a lease. */
  ttl: z.number().optional(),
});

const registration = z.object({ route: text, reason: text.optional(), noWindow: text.optional() });
const placement = z.object({
  ports: listOf(z.object({ source: text, destination: text })),
  reason: text.optional(),
  fix: text.optional(),
});

const path = z.object({
  placement: placement.optional(),
  registration: z.object({ source: registration, destination: registration }).optional(),
  transport: text,
  hostCopies: count,
  pcieCrossings: count.nullable(),
  codec: text.nullable().optional(),
  encrypted: z.boolean().optional(),
  /** How many bytes compression saved. */
  saved: count.optional(),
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
      /** Refuse a new name that is already a folder, such as `a` when `a/b` exists. */
      asFile: z.boolean().optional(),
    }),
    result: share,
    startsWork: true,
  },
  commit: { args: z.object({ id: shareId }), result: nothing },
  discard: { args: z.object({ id: shareId }), result: nothing },
  /** `release` ends a lease, and `renew` restarts its ttl. */
  release: { args: z.object({ id: shareId }), result: nothing },
  renew: { args: z.object({ id: shareId }), result: nothing },
  remove: { args: z.object({ name: text }), result: nothing },

  /** To avoid duplicate links, only the end that dialled sends `openLink`. The other end sends `wantLink`. */
  openLink: { args: z.object({ transport: text, id: text }), result: nothing },
  wantLink: { args: z.object({ transport: text, broken: text.optional() }), result: nothing },
  /** Asks to close an idle link. The end that dialled sends it, and the other end answers whether it agrees. */
  retireLink: { args: z.object({ transport: text, id: text }), result: z.boolean() },
  /**
   * Returns the milliseconds since the callee last made a one-sided copy to or from the caller. The result is 0 while
   * such a copy runs, and null if there has been none.
   */
  lastMove: { args: nothing, result: z.number().nullable() },
  prove: { args: z.object({ nonce: z.string().max(64) }), result: z.array(text).max(16) },
  leave: { args: z.object({}), result: z.boolean() },
  exchange: { args: z.object({ id: text, value: json.optional() }), result: nothing },
  /** Sends a plugin's question (`LinkSetup.ask`) to the other end of a one-sided link. Only the plugin reads it. */
  askLink: { args: z.object({ transport: text, id: text, question: json }), result: json },
  /** With `transport`, asks for a one-sided access key to the share. Otherwise, only checks that the share exists. */
  grant: {
    args: z.object({ id: shareId, transport: text.optional() }),
    result: z
      .object({ key: json, selection, registration: registration.optional(), flush: z.boolean().optional() })
      .nullable(),
  },
  /** Makes one-sided writes visible to the share's device. It is sent only if the grant asked for a flush. */
  flush: { args: z.object({ id: shareId }), result: nothing },
  /** Closes a link. The callee answers once the link is closed and its keys are revoked. */
  dropLink: { args: z.object({ transport: text, id: text }), result: nothing },

  /** Copies between the callee's share `own` and the share `other`, which is on a third node or on the callee. */
  copy: {
    args: z.object({
      op: z.enum(['read', 'write']),
      own: z.object({ id: shareId, selection }),
      other: z.object({ share, selection, instance: text, authorities }),
      transport: text.optional(),
      zeroCopy: z.boolean().optional(),
      compress: z.union([z.literal('auto'), z.boolean()]).optional(),
      /** If set, the callee checksums its side of the finished copy, and returns a hash of those checksums. */
      digest: z.boolean().optional(),
      /** If set, the callee repeats the copy as a benchmark, and the result includes the timings. */
      repeat: repeat.optional(),
      /** The caller's `timeouts.stall`. The callee uses the shorter of this and its own. */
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
