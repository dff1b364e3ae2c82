import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { cudaStandInEnv } from '../stand-ins/cuda/index.js';
import { fabricEnv } from '../stand-ins/doca/index.js';
import { openFiles } from '../support/linux.js';
import { KEY } from '../support/peers.js';

/**
 * These timeouts are short, so that faults trigger them. But a node must never time out while it waits for its own work
 * to stop. That wait may last 5 × `fence`, and no fault suspends a process for that long.
 */
const TIMEOUTS = { connect: 2000, stall: 1500, peer: 2000, fence: 3000 };
const GUEST_SLOWNESS = 15;

export function timeoutsFor(rdma) {
  const scale = rdma === 'soft-roce' ? GUEST_SLOWNESS : 1;
  return Object.fromEntries(Object.entries(TIMEOUTS).map(([name, ms]) => [name, ms * scale]));
}

const PAGE = Number(execFileSync('getconf', ['PAGESIZE']));
/**
 * Sizes of the CUDA plugin's pooled buffers, which are not leaks. The first is for index tables. The second is for
 * staging, with an extra page for codec headers.
 */
const POOL_BUFFERS = [4 << 20, (4 << 20) + PAGE];
/** The mapped size of the shared-memory ring that carries an `shm` or `cuda-ipc` link's requests. */
const RING = (256 << 10) + PAGE;

/** Controls one node's process. Once the process has been killed, every call resolves with undefined. */
export class Member {
  alive = true;
  #waiting = new Map();
  #lastCall = 0;

  constructor({ planted, rdma, model, index, folder, onBroken, onFenced }) {
    const onSoftRoce = rdma === 'soft-roce';
    const verbs = { use: 'verbs', options: { queuePairs: 1, devices: onSoftRoce ? [`rxe${index % 2}`] : undefined } };
    const options = {
      config: false,
      key: KEY,
      listen: '127.0.0.1:0',
      plugins: [...(onSoftRoce ? [] : ['linux-cuda-doca']), ...(rdma ? [verbs] : [])],
      streams: 3,
      poll: index === 1 && !onSoftRoce,
      timeouts: timeoutsFor(rdma),
      log: 'error',
    };
    const env = cudaStandInEnv({ TMPDIR: folder, FAKE_CUDA_DEVICES: 1 });
    this.child = fork(new URL('./member-process.js', import.meta.url), [JSON.stringify({ options, planted, rdma })], {
      execArgv: [],
      env: model ? fabricEnv({ FAKE_DOCA_RETRY_MS: 400, ...model }, env) : env,
    });
    this.address = new Promise((resolve) => this.#waiting.set(0, resolve));
    this.exited = once(this.child, 'exit');
    this.child.on('message', ({ id, result, broken, fenced }) => {
      if (broken) return onBroken(broken);
      if (fenced) return onFenced(fenced);
      this.#waiting.get(id)?.(result);
      this.#waiting.delete(id);
    });
    this.child.on('exit', (code, signal) => {
      if (this.alive) onBroken(`a node ended by itself, with ${signal ?? code}`);
      for (const resolve of this.#waiting.values()) resolve();
    });
  }

  async call(call, ...args) {
    if (!this.alive) return undefined;
    const id = ++this.#lastCall;
    this.child.send({ id, call, args }, () => {});
    return new Promise((resolve) => this.#waiting.set(id, resolve));
  }

  async kill() {
    this.alive = false;
    this.child.kill('SIGKILL');
    await this.exited;
  }

  /** Counts the process's resources from /proc. The CUDA stand-in keeps each GPU allocation in a memfd. */
  holdings() {
    const folder = `/proc/${this.child.pid}`;
    const maps = readFileSync(`${folder}/maps`, 'utf8');
    const sizesOf = (name) =>
      [...maps.matchAll(new RegExp(`^(\\w+)-(\\w+) .*memfd:${name}`, 'gm'))].map(
        ([, from, to]) => parseInt(to, 16) - parseInt(from, 16),
      );
    const [hostSizes, gpuSizes] = [sizesOf('farbuf'), sizesOf('stand-in-gpu')];
    const rings = hostSizes.filter((size) => size === RING).length;
    const gpuPool = gpuSizes.filter((size) => POOL_BUFFERS.includes(size)).length;
    const files = openFiles(this.child.pid);
    const nicFiles = files.filter(({ path }) => path.includes('infiniband')).length;
    return {
      descriptors: files.length - gpuPool - nicFiles,
      nicFiles,
      threads: readdirSync(`${folder}/task`).length,
      mappings: hostSizes.length - rings,
      rings,
      gpuAllocations: gpuSizes.length - gpuPool,
      gpuPool,
    };
  }
}
