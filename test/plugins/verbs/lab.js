// Two nodes in one process, on the stand-in or Soft-RoCE. The `owner` node shares memory, and the `user` node copies.
import { readFileSync, writeFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import os from 'node:os';
import { open } from 'farbuf';
import { API_VERSION, definePlugin, TRANSPORT } from 'farbuf/plugin';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { KEY } from '../../support/peers.js';

export const MIB = 1 << 20;
export const PAGE = 4096;
export const VERBS = { transport: 'verbs' };
export const CUDA = { plugins: ['linux-cuda-doca'] };
export const PATIENT = { timeouts: { fence: 20_000 } };
export const TWO_NICS = { user: { devices: ['fake0', 'fake1'] }, owner: { devices: ['fake3', 'fake2'] } };

/** A plugin that counts the calls to each link's `move`. A test can set `lab.alter` to rewrite `move`'s argument. */
function interceptor(lab) {
  return definePlugin({
    name: 'interceptor',
    apiVersion: API_VERSION,
    setup(ctx) {
      const transport = ctx.resolveAll(TRANSPORT).find(({ name }) => name === 'verbs');
      const { connect } = transport;
      transport.connect = async (setup) => {
        const link = await connect(setup);
        const move = link.move.bind(link);
        link.move = (wanted) => {
          lab.planned++;
          return move(lab.alter?.(wanted) ?? wanted);
        };
        return link;
      };
    },
  });
}

export class Lab {
  /** Everything that the two nodes have written to stderr. */
  warnings = [];
  /** How many copies went through the plugin's `move`, instead of being posted by the engine. */
  planned = 0;
  #endings = [];
  #seed = 0;

  /** `defaults.owner` and `defaults.user` are each node's verbs options. `defaults.settings` apply to both nodes. */
  constructor(defaults) {
    this.defaults = defaults;
    const { write } = process.stderr;
    process.stderr.write = (text) => this.warnings.push(String(text)) > 0;
    this.afterwards(() => (process.stderr.write = write));
  }

  afterwards(ending) {
    this.#endings.push(ending);
  }

  /** Sets environment variables, which configure the stand-ins, until the case ends. */
  set(variables) {
    Object.assign(process.env, variables);
    this.afterwards(() => Object.keys(variables).forEach((name) => delete process.env[name]));
  }

  /** Until the case ends, `os.networkInterfaces()` lists only the addresses of these stand-in NICs, as in a pod. */
  enterPod(nics) {
    const { networkInterfaces } = os;
    const replace = (replacement) => {
      os.networkInterfaces = replacement;
      syncBuiltinESMExports();
    };
    replace(() => ({ net1: nics.map((nic) => ({ address: `10.0.0.${nic + 1}` })) }));
    this.afterwards(() => replace(networkInterfaces));
  }

  async start({ owner, user, both, plugins = [], ...settings } = {}) {
    for (const [role, own] of Object.entries({ owner, user })) {
      const verbs = { use: 'verbs', options: { ...this.defaults[role], ...both, ...own } };
      const options = { config: false, key: KEY, listen: '127.0.0.1:0', ...this.defaults.settings, ...settings };
      const node = await open({ ...options, plugins: [...plugins, verbs, interceptor(this)] });
      this.afterwards(() => node.close());
      this[role] = node;
    }
    return this;
  }

  /** Makes a region with unique contents. Host regions wrap a Buffer, so that shm cannot be chosen for the copy. */
  async region(node, size, memory = 'host') {
    const bytes = pattern(size, ++this.#seed);
    if (memory === 'host') return node.wrap(bytes);
    const region = await node.alloc(size, { memory });
    await store(node, region, bytes);
    return region;
  }

  /** Makes a region on each node: `local` on the user, `owned` on the owner. `remote` is the user's view of `owned`. */
  async ends(size, { ours, theirs, access = 'write' } = {}) {
    const [local, owned] = [await this.region(this.user, size, ours), await this.region(this.owner, size, theirs)];
    const share = await this.owner.share(owned, { access });
    return { local, owned, share, remote: await this.user.lookup(share.url) };
  }

  async assertSame({ local, owned }) {
    assertSameBytes(await load(this.owner, owned), await load(this.user, local));
  }

  /** Copies a fresh region, checks the bytes, and returns the path. */
  async transfer(size, { op = 'write', ours, theirs, ...options } = {}) {
    const ends = await this.ends(size, { ours, theirs });
    const [from, to] = op === 'write' ? [ends.local, ends.remote] : [ends.remote, ends.local];
    const { path } = await this.user.copy(from, to, options);
    await this.assertSame(ends);
    await Promise.all([ends.local.free(), ends.owned.free()]);
    return path;
  }

  /** Returns the stand-in's trace lines that begin with `word`, each as an array of its remaining fields. */
  traced(word, file = process.env.FAKE_VERBS_TRACE) {
    const rows = readFileSync(file, 'utf8').match(new RegExp(`(?<=^${word} ).*`, 'gm')) ?? [];
    return rows.map((row) => row.split(' ').map((it) => (/^\d+$/.test(it) ? Number(it) : it)));
  }

  forgetTrace() {
    for (const file of [process.env.FAKE_VERBS_TRACE, process.env.FAKE_CUDA_TRACE]) writeFileSync(file, '');
  }

  async close() {
    for (const end of this.#endings.splice(0).toReversed()) await end();
  }
}

export function rejection(path) {
  return path.rejected.find(({ transport }) => transport === 'verbs');
}
