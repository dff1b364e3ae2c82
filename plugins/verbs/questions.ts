// The requests that one end of an open link sends to the other (protocol version 1). A port is identified by its index
// in its node's list in `Offers`.
import { z } from '../../plugin.js';
import { address, failure } from './attempt.js';
import { remoteStretches } from './keys.js';

const count = z.int().nonnegative();
const end = z.object({ port: count, gid: count });
const registration = z.object({ route: z.string(), reason: z.string().optional(), noWindow: z.string().optional() });

export const question = z.discriminatedUnion('about', [
  /** Asks the owner to rank its ports by their PCIe distance from the share's memory. */
  z.object({ about: z.literal('nearness'), share: z.string() }),
  /** Asks the peer to open its end of a new rail, on which only the asker will post. */
  z.object({ about: z.literal('rail'), asker: end, answerer: end, address }),
  z.object({ about: z.literal('proof'), asker: end, answerer: end, passed: z.boolean() }),
  /** Asks the owner for the RDMA keys to `extents` of the share. `ports` lists the owner's ports that need keys. */
  z.object({
    about: z.literal('keys'),
    share: z.string(),
    ports: z.array(count).min(1).max(64),
    extents: z.array(count),
  }),
]);

export type Question<About = string> = Extract<z.infer<typeof question>, { about: About }>;

export const answers = {
  /** Ports nearer to the share's memory get lower ranks. `reason` names any unusable port that would be preferred. */
  nearness: z.object({ ranks: z.array(count), reason: z.string().optional() }),
  rail: z.union([z.object({ address }), z.object({ failure })]),
  /** The share's whole key table for each port asked about, or null if that port's NIC cannot register the memory. */
  keys: z.object({ tables: z.array(remoteStretches.nullable()), registration: registration.optional() }),
};

export type Nearness = z.infer<typeof answers.nearness>;
