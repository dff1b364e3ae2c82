// The share owner's side of a link: issues and revokes RDMA keys, and answers the peer's requests for more.
import { FarbufError, type Grant, type GrantedShare, type Json, type MemoryRange } from '../../plugin.js';
import { obtainAny } from './obtaining.js';
import type { Nearness, Question } from './questions.js';
import type { Rails } from './rails.js';
import type { Resources } from './resources.js';
import { ShareKeys } from './share-keys.js';
import { lowest } from './topology.js';
import { Binders } from './windows.js';

export class Granting {
  readonly #shares = new Map<string, ShareKeys>();
  readonly #binders = new Binders();

  constructor(
    private readonly rails: Rails,
    private readonly resources: Resources,
  ) {}

  /**
   * Grants the peer access to a share. The grant has one entry for each rail that opened with the link: a key table if
   * the rail is among the nearest to the memory, and null otherwise. A table starts without keys, which the peer asks
   * for on demand. Keys are made up front only if registering is cheap, or if the peer's farbuf is too old to ask.
   */
  async grant(ranges: readonly MemoryRange[], access: 'read' | 'write', share: GrantedShare): Promise<Grant> {
    const { paired, connection } = this.rails;
    const keys = new ShareKeys(ranges, access, share, this.resources, this.#binders);
    const revoke = () => {
      if (this.#shares.get(share.id) === keys) this.#shares.delete(share.id);
      return keys.revoke();
    };
    const { ranks } = this.#nearnessOf(keys);
    let near = lowest(paired, ({ ours }) => ranks[ours] as number);
    if (!connection.peerAnswers || (near.length === 1 && keys.isCheapOn(near[0]!.nic))) {
      const opened = await obtainAny(near, (rail) => keys.open(rail)).catch(async (error) => {
        await revoke();
        throw error;
      });
      near = [...opened.keys()];
    }
    this.#shares.set(share.id, keys);
    const key = paired.map((rail) => (near.includes(rail) ? keys.tableOn(rail.nic) : null));
    return { key, registration: keys.registration, revoke, table: keys.table };
  }

  answerNearness({ share }: Question<'nearness'>): Nearness {
    return this.#nearnessOf(this.#keysTo(share));
  }

  async answerKeys({ share, ports, extents }: Question<'keys'>): Promise<Json> {
    const keys = this.#keysTo(share);
    const rails = ports.map((port) => this.rails.on(port));
    const wanted = Float64Array.from(extents);
    const opened = await obtainAny(rails, (rail) => keys.open(rail, wanted));
    const tables = rails.map((rail) => (opened.has(rail) ? keys.tableOn(rail.nic) : null));
    return { tables, registration: keys.registration } as Json;
  }

  close(): Promise<void> {
    return this.#binders.close();
  }

  #nearnessOf({ ranges }: ShareKeys): Nearness {
    return this.resources.nearness(this.rails.connection.survey, ranges[0]?.memory.busId);
  }

  #keysTo(share: string): ShareKeys {
    const keys = this.#shares.get(share);
    if (keys) return keys;
    throw new FarbufError('STALE', 'the share was revoked');
  }
}
