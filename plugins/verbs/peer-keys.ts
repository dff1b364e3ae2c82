// The RDMA keys that this node has received so far for one of a peer's shares.
import { FarbufError, z, type Json, type KeyTable, type Move, type Registration } from '../../plugin.js';
import { parsed, remoteStretches, remoteTable, spansOf, type RemoteStretches } from './keys.js';
import { touched, type Span } from './parts.js';
import { answers, type Question } from './questions.js';
import type { PumpedRail } from './rails.js';

/** The `key` field of a grant. It has one entry for each of the link's initial rails: a key table, or else null. */
const wireKey = z.array(remoteStretches.nullable()).refine((rails) => rails.some(Boolean));

interface Known {
  readonly table: KeyTable;
  readonly holes: readonly Span[];
}

export class PeerKeys {
  /** How the owner registered the memory. It is set once the owner has answered a request for more keys. */
  registration?: Registration;
  /** The key tables, by the index of the owner's port. */
  readonly #known = new Map<number, Known>();
  /** The share's byte ranges, each of which gets its own key. A request for keys always covers whole ranges. */
  readonly #spans: readonly Span[];

  constructor(key: Json, paired: readonly PumpedRail[]) {
    const tables = parsed(wireKey.length(paired.length), key);
    this.#spans = spansOf(tables.find(Boolean) as RemoteStretches);
    for (const { index, theirs } of paired) this.#learn(theirs, tables[index]);
  }

  tableOn(port: number): KeyTable | undefined {
    return this.#known.get(port)?.table;
  }

  /** Returns the rails that have keys to all of the copy's remote bytes. Uses `ask`, if given, to get missing keys. */
  async cover(
    rails: readonly PumpedRail[],
    move: Move,
    ask?: (question: Question) => Promise<Json>,
  ): Promise<PumpedRail[]> {
    const covered = ({ theirs }: PumpedRail) => {
      const holes = this.#known.get(theirs)?.holes;
      return holes && (holes.length === 0 || touched(holes, move.remote).length === 0);
    };
    const ports = rails.filter((rail) => !covered(rail)).map(({ theirs }) => theirs);
    if (ports.length === 0) return [...rails];
    if (ask) {
      const extents = touched(this.#spans, move.remote).flatMap(({ offset, length }) => [offset, length]);
      const answer = parsed(answers.keys, await ask({ about: 'keys', share: move.share.id, ports, extents }));
      for (const [at, port] of ports.entries()) this.#learn(port, answer.tables[at]);
      this.registration = answer.registration;
    }
    const usable = rails.filter(covered);
    if (usable.length > 0) return usable;
    throw new FarbufError('NO_PATH', 'the owner gave no key on the NICs that the copy would use');
  }

  #learn(port: number, stretches?: RemoteStretches | null): void {
    if (stretches)
      this.#known.set(port, { table: remoteTable(stretches), holes: spansOf(stretches).filter(({ hole }) => hole) });
  }
}
