// An arena is one node's memory for one round of copies (see plan.js). It checks that the right bytes arrive, and that
// none arrives after a fence. To detect late bytes, fenced memory is overwritten with a marker pattern.
import { load, pattern, store } from '../support/pattern.js';
import { gather, scatter, viewOf } from './plan.js';

/** Test bytes for a seed. An odd seed gives bf16 values with few distinct exponents, so that they compress. */
function contents(size, seed) {
  const bytes = pattern(size, seed);
  if (seed & 1) for (let at = 1; at < size; at += 2) bytes[at] = (bytes[at] & 0x81) | 0x3c;
  return bytes;
}

function insistSame(actual, expected, broken) {
  if (actual.equals(expected)) return;
  throw new Error(`${broken}: byte ${actual.findIndex((byte, at) => byte !== expected[at])} of ${actual.length}`);
}

export class Arena {
  /** The indices of the copies whose destination was compared with their source. */
  checked = new Set();
  /** For each failed copy that was fenced: its destination's bytes, saved before `reuse` overwrote them. */
  #beforeMarker = new Map();
  /** The arena's bytes just after it was revoked or freed. Unset if freeing made them unreadable. */
  #snapshot;
  #takenBack = false;
  #backgrounds = [];
  #turn = Promise.resolve();

  static async make(node, plan, party) {
    const arena = Object.assign(new Arena(), { node, plan, party });
    const { size, memory } = plan.parties[party];
    // A wrapped buffer can still be inspected after its region is freed.
    if (memory === 'wrapped') arena.wrapped = Buffer.from(new ArrayBuffer(size));
    arena.region = arena.wrapped ? node.wrap(arena.wrapped) : await node.alloc(size, { memory });
    insistSame(await arena.#read(), Buffer.alloc(size), 'new memory is not zeroed');
    await arena.#write(arena.#background(party));
    // Give half of the shares a `ttl`, to test both kinds of RDMA key: only a lease uses a memory window's key.
    const ttl = plan.parties[party].seed & 2 ? 3_600_000 : undefined;
    if (party > 0) arena.share = await node.share(arena.region, { access: 'write', ttl });
    return arena;
  }

  /** Checks a copy's destination against its source. Called once the copy has resolved or its notification arrived. */
  expectLanded(index, when) {
    return this.#inTurn(async () => {
      const { from, to } = this.plan.copies[index];
      if (this.#takenBack && !this.#snapshot) return;
      const held =
        this.#beforeMarker.get(index) ?? (this.#snapshot ? gather(this.#snapshot, to) : await this.#read(to));
      insistSame(held, gather(this.#background(from.party), from), `copy ${index} has a wrong byte ${when}`);
      this.checked.add(index);
    });
  }

  /** Overwrites the destination of a copy that failed with `fenced: true`, like a program reusing the memory. */
  reuse(index) {
    return this.#inTurn(async () => {
      if (this.#takenBack) return;
      const { to } = this.plan.copies[index];
      this.#beforeMarker.set(index, await this.#read(to));
      await this.#write(gather(this.#background('marker'), to), to);
    });
  }

  /** Revokes the share or frees the region, then immediately fills the memory with a pattern to detect late writes. */
  takeBack(how) {
    return this.#inTurn(async () => {
      if (this.#takenBack) return;
      this.#takenBack = true;
      await (how === 'free' ? this.region.free() : this.share?.revoke());
      const freed = how === 'free' && !this.wrapped;
      const { size, memory } = this.plan.parties[this.party];
      // A new allocation is likely to get the freed memory, so a late write would show up in it.
      if (freed) this.region = await this.node.alloc(size, { memory });
      else this.#snapshot = await this.#read();
      await this.#write(this.#background('marker'));
    });
  }

  /** Checks the whole arena. Unless a copy is in `succeeded` or was fenced, its destination may hold anything. */
  async conclude(succeeded) {
    await this.takeBack('revoke');
    if (!this.#snapshot) return;
    const expected = Buffer.from(this.#background(this.party));
    const done = new Set(succeeded);
    for (const [index, { to }] of this.plan.copies.entries()) {
      if (to.party !== this.party) continue;
      if (done.has(index)) await this.expectLanded(index, 'after it resolved');
      const held = gather(this.#snapshot, to);
      if (this.#beforeMarker.has(index))
        insistSame(held, gather(this.#background('marker'), to), `copy ${index} landed a byte after its fence`);
      scatter(expected, to, held);
    }
    insistSame(this.#snapshot, expected, 'a guard or a source was overwritten');
  }

  /** Checks that no write has landed since `takeBack`, and frees the memory. Call this a while after `conclude`. */
  async retire() {
    insistSame(await this.#read(), this.#background('marker'), 'a byte landed after the memory was taken back');
    await this.region.free();
  }

  #background(party) {
    const { size, seed } = this.plan.parties[party === 'marker' ? this.party : party];
    return (this.#backgrounds[party] ??= contents(size, party === 'marker' ? ~seed : seed));
  }

  #inTurn(work) {
    return (this.#turn = this.#turn.then(work));
  }

  get #bytes() {
    return this.wrapped ?? (this.region.memory === 'host' ? this.region.bytes() : undefined);
  }

  async #read(cell) {
    const bytes = this.#bytes;
    if (bytes) return cell ? gather(bytes, cell) : Buffer.from(bytes);
    return load(this.node, cell ? viewOf(this.region, cell) : this.region);
  }

  async #write(payload, cell) {
    const bytes = this.#bytes;
    if (bytes) return cell ? scatter(bytes, cell, payload) : bytes.set(payload);
    await store(this.node, cell ? viewOf(this.region, cell) : this.region, payload);
  }
}
