// A fixture of two nodes in child processes, joined by the stand-in NIC. It works under mocha and `farbuf run`.
import assert from 'node:assert/strict';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isSea } from 'node:sea';
import { docaEnv, fabricEnv } from '../../../stand-ins/doca/index.js';
import { shareOn, useNodes } from '../../../support/peers.js';

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const FORCED = { transport: 'gpunetio' };

export class Lab {
  folder = mkdtempSync(join(tmpdir(), 'farbuf-gpunetio-'));
  #trace = join(this.folder, 'trace');
  #stopPeers;
  #nodes = useNodes((stop) => (this.#stopPeers = stop));

  /** `base` is the environment, which selects the real or stand-in libcuda. `kernels` is the folder of compiled PTX. */
  constructor(base, kernels) {
    this.base = base;
    this.kernels = kernels;
    writeFileSync(this.#trace, '');
  }

  ptxFile(name) {
    return join(this.kernels, `${name}.ptx`);
  }

  ptx(name) {
    return readFileSync(this.ptxFile(name), 'utf8');
  }

  /** Starts `writer`, which has DOCA. Also starts `owner` unless it is null, by default with only a GPU and verbs. */
  async start({ options, env, node, owner = {} } = {}) {
    const plugins = ['verbs', { use: 'linux-cuda-doca', options }];
    const peer = (settings, environment) =>
      this.#nodes.peer({ log: 'silent', ...settings }, { env: environment, execArgv: isSea() ? ['run'] : [] });
    [this.writer, this.owner] = await Promise.all([
      peer({ plugins, ...node }, docaEnv({ FAKE_VERBS_TRACE: this.#trace, ...env }, this.base)),
      owner &&
        peer(
          { plugins: owner.plugins ?? plugins },
          (owner.doca ? docaEnv : fabricEnv)({ ...env, ...owner.env }, this.base),
        ),
    ]);
  }

  /** Sets up a copy from the writer's GPU (`scope.from`, holding a pattern) to a zeroed share (`scope.to`). */
  async stage(size, memory = 'cuda:0', targetSize = size) {
    await this.writeTo(await shareOn(this.owner, 'target', targetSize, { memory }));
    await shareOn(this.writer, 'from', size, { memory: 'cuda:0', seed: 1 });
  }

  /** Makes the share at `url` the destination of the writer's copies. */
  writeTo(url) {
    return this.writer.run(async (scope, it) => void (scope.to = await scope.node.lookup(it)), url);
  }

  /** Copies from writer to owner, and returns the path or the error. `from` and `to` are arguments for `View.pages`. */
  copy({ from, to, ...options } = {}) {
    return this.writer.run(
      (scope, it) => {
        const view = (whole, pages) => (pages ? whole.pages(...pages) : whole);
        return scope.node.copy(view(scope.from, it.from), view(scope.to, it.to), it.options).then(
          ({ path }) => path,
          ({ code, message, fix, fenced }) => ({ code, message, fix, fenced }),
        );
      },
      { from, to, options },
    );
  }

  landed() {
    return this.owner.run((scope) => scope.load(scope.node, scope.target));
  }

  /** Changes a stand-in's setting in a running process. */
  set(peer, name, value) {
    return peer.run((_, it) => void Object.assign(process.env, it), { [name]: value });
  }

  /**
   * Closes the writer, and returns two counts for each queue pair. `served` is how many requests the NIC ran. `relayed`
   * is how many were announced to the NIC by a CPU thread, and not by the GPU.
   */
  async queuePairs() {
    await this.writer.run((scope) => scope.node.close());
    const destroyed = this.traced('destroy').map(([served, relayed]) => ({ served: +served, relayed: +relayed }));
    assert.equal(destroyed.length, this.traced('create').length, 'a queue pair was left behind');
    return destroyed;
  }

  traced(word) {
    const lines = readFileSync(this.#trace, 'utf8').split('\n');
    return lines.filter((line) => line.startsWith(`${word} `)).map((line) => line.split(' ').slice(1));
  }

  async close() {
    await this.#stopPeers();
    rmSync(this.folder, { recursive: true });
  }
}

export async function runCase(run, base, kernels) {
  const lab = new Lab(base, kernels);
  try {
    await run(lab);
  } finally {
    await lab.close();
  }
}

export function rejection({ rejected }) {
  return rejected.find(({ transport }) => transport === 'gpunetio');
}
