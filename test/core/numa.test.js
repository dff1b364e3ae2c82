import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { bindToNumaNode } from 'farbuf';
import { root } from '../../scripts/lib/commands.mjs';
import { skipUnless } from '../support/skip.js';

const NODE = '/sys/devices/system/node/node0';

// The script binds to a single core, so that pinning is visible even on a machine with one NUMA node. libuv starts its
// threads before the binding, so the script also tests that existing threads get pinned.
const SCRIPT = `
  import { readdirSync, readFileSync } from 'node:fs';
  import { bindToNumaNode, open } from 'farbuf';
  import { native } from './dist/core/native/bindings.js';
  const coresOf = (task) => /Cpus_allowed_list:\\s*(.*)/.exec(readFileSync('/proc/self/task/' + task + '/status', 'utf8'))[1];
  const { memoryBound } = bindToNumaNode(0);
  const core = parseInt(coresOf(process.pid));
  native().bindToNumaNode(0, Uint32Array.of(core));
  const node = await open({ config: false, key: 'ab'.repeat(32), listen: false, plugins: [] });
  await node.alloc('1MiB');
  const tasks = readdirSync('/proc/self/task');
  const policies = tasks.map((task) => readFileSync('/proc/self/task/' + task + '/numa_maps', 'utf8').split(' ')[1]);
  console.log(JSON.stringify({ memoryBound, core, cores: tasks.map(coresOf), policies }));
  await node.close();
`;

describe('bindToNumaNode', () => {
  it('pins every thread, and binds the memory of those that allocate', function () {
    skipUnless(this, existsSync(NODE) && readFileSync(`${NODE}/cpulist`, 'utf8').trim(), 'a NUMA node 0 with cores');
    const env = { ...process.env, UV_THREADPOOL_SIZE: '1' };
    const output = execFileSync(process.execPath, ['--input-type=module', '-e', SCRIPT], { cwd: root, env });
    const { memoryBound, core, cores, policies } = JSON.parse(output);
    assert.deepEqual([...new Set(cores)], [String(core)]);
    // If memory was bound, at least three threads must be bound to NUMA node 0: main, the engine's and libuv's worker.
    assert.equal(policies.filter((policy) => policy === 'bind:0').length >= 3, memoryBound, String(policies));
  });

  it('refuses a node that is not there', () => {
    assert.throws(() => bindToNumaNode(1023), { code: 'CONFIG', message: /no NUMA node 1023/ });
  });
});
