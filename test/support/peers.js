import assert from 'node:assert/strict';
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { open } from 'farbuf';
import { pattern, store } from './pattern.js';

export const KEY = 'ab'.repeat(32);
const DEFAULTS = { config: false, key: KEY, listen: '127.0.0.1:0' };
const PEER_PROCESS = new URL('./peer-process.js', import.meta.url);

/**
 * Lets a suite open nodes, and closes them after each test. `peer.run((scope, ...args) => ..., ...args)` runs a
 * function in the peer's process. `scope` holds the peer's `node` and `notifications`, the helpers of pattern.js, and
 * whatever earlier calls put there.
 */
export function useNodes(hook = afterEach) {
  const endings = [];
  hook(async () => {
    for (const end of endings.splice(0).reverse()) await end();
  });
  return {
    async node(options) {
      const node = await open({ ...DEFAULTS, plugins: [], ...options });
      endings.push(() => node.close());
      return node;
    },
    async peer(options, { env, program = PEER_PROCESS, ...forkOptions } = {}) {
      const child = fork(program, [JSON.stringify({ ...DEFAULTS, ...options })], {
        serialization: 'advanced',
        execArgv: [],
        env: { ...process.env, ...env },
        ...forkOptions,
      });
      const peer = connect(child);
      endings.push(peer.kill);
      const { name, address } = await peer.ready;
      return { ...peer, name, address, url: `far://${address}` };
    },
    /**
     * Opens `node` in this process and `peer` in a child, with the options `here` and `there`. In the result, `local`
     * is a region and `remote` is a view of the peer's share "kv". Both have `size` bytes. To put a proxy between the
     * nodes, pass the result of `useProxies` as `through`.
     */
    async pair(size, { here, there, seed, memory, through } = {}) {
      const [node, peer] = await Promise.all([this.node(here), this.peer(there)]);
      const url = await shareOn(peer, 'kv', size, { seed });
      const proxy = await through?.(peer.address);
      const remote = await node.lookup(proxy ? `${proxy.url}/kv` : url);
      return { node, peer, proxy, url, remote, local: await node.alloc(size, { memory }) };
    },
    /** Like `pair`, but the other node (`owner`) is in this process. Any remaining options go to `share`. */
    async pairHere(size, { here, there, seed, memory, remoteMemory, through, ...options } = {}) {
      const [node, owner] = await Promise.all([this.node(here), this.node(there)]);
      const region = await owner.alloc(size, { memory: remoteMemory });
      if (seed) await store(owner, region, pattern(size, seed));
      const share = await owner.share(region, { name: 'kv', access: 'write', ...options });
      const proxy = await through?.(owner.address);
      const remote = await node.lookup(proxy ? `${proxy.url}/kv` : share.url);
      return { node, owner, proxy, region, share, remote, local: await node.alloc(size, { memory }) };
    },
  };
}

function connect(child) {
  const waiting = new Map();
  const reply = (id) => new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));
  const exited = once(child, 'exit');
  child.on('message', ({ id, result, error }) => {
    const { resolve, reject } = waiting.get(id);
    if (error) reject(Object.assign(new Error(error.message), error));
    else resolve(result);
  });
  child.on('exit', (code, signal) => {
    for (const { reject } of waiting.values()) reject(new Error(`the peer ended with ${signal ?? code}`));
  });
  return {
    child,
    ready: reply(0),
    run(action, ...args) {
      child.send({ id: waiting.size, source: String(action), args });
      return reply(waiting.size);
    },
    async freeze() {
      child.kill('SIGSTOP');
      await eventually(() => assert.ok(isStopped(child.pid), 'the peer has not stopped'));
    },
    thaw: () => child.kill('SIGCONT'),
    async kill() {
      child.kill('SIGKILL');
      await exited;
    },
  };
}

function isStopped(pid) {
  if (process.platform !== 'linux') return execFileSync('ps', ['-o', 'stat=', '-p', String(pid)]).includes('T');
  const statusOf = (thread) => readFileSync(`/proc/${pid}/task/${thread}/status`, 'utf8');
  return readdirSync(`/proc/${pid}/task`).every((thread) => /^State:\s+T/m.test(statusOf(thread)));
}

/** Makes a peer allocate and share a region, kept in `scope[name]` and `scope[name + 'Share']`. Returns the URL. */
export function shareOn(peer, name, size, { seed, memory, access = 'write', ...options } = {}) {
  return peer.run(
    async (scope, it) => {
      const region = (scope[it.name] = await scope.node.alloc(it.size, { memory: it.memory }));
      if (it.seed) await scope.store(scope.node, region, scope.pattern(it.size, it.seed));
      return (scope[`${it.name}Share`] = await scope.node.share(region, { name: it.name, ...it.options })).url;
    },
    { name, size, seed, memory, options: { access, ...options } },
  );
}

export function bytesOn(peer, name) {
  return peer.run((scope, key) => scope.load(scope.node, scope[key]), name);
}

/** Waits until the peer uses almost no CPU for half a second. Fails if that never happens. */
export function assertAtRest(peer) {
  return eventually(async () => {
    const before = await peer.run(() => process.cpuUsage());
    await sleep(500);
    const { user, system } = await peer.run((_, since) => process.cpuUsage(since), before);
    assert.ok(user + system < 10_000, `${user + system} µs of CPU`);
  });
}

/** Repeats `check` until it passes. It gives up before mocha does, so that the check's own failure is shown. */
export async function eventually(check) {
  for (const deadline = performance.now() + 45_000; ;) {
    try {
      return await check();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await sleep(25);
    }
  }
}
