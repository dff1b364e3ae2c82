import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { markLinks } from '../../dist/services/measuring/cluster/marks.js';
import { schedule } from '../../dist/services/measuring/cluster/measure.js';
import { useCommandLine } from '../support/command-line.js';
import { KEY, useNodes } from '../support/peers.js';
import { slowMemory } from '../support/slow-memory.js';
import { reservedAddress } from '../support/timing.js';
import { cudaStandInEnv } from '../stand-ins/cuda/index.js';
import { BRIEFLY, cable, hostileNode } from './cluster-support.js';

describe('farbuf cluster', () => {
  const cli = useCommandLine({ env: { FARBUF_KEY: KEY } });
  const nodes = useNodes();
  const run = (...args) => cli.run(['cluster', ...args]);
  const named = (name, options) => nodes.node({ serve: true, name, log: 'silent', ...options });

  it('lists each node with its version, GPUs, memory and shares, and names one that is gone', async () => {
    const a = await named('a', { limits: { memory: '1GiB' } });
    const gone = await named('gone', { listen: await reservedAddress() });
    const options = { serve: true, name: 'gpu', plugins: ['linux-cuda-doca'] };
    const gpu = await nodes.peer(options, { env: { ...cudaStandInEnv(), FAKE_CUDA_DEVICES: '2' } });
    await a.share(await a.alloc('3MiB'), { name: 'kv' });
    cli.writeTargets([a, gone, gpu]);
    await gone.close();
    const { code, stdout } = await run();
    const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url)));
    assert.equal(code, 1);
    assert.match(stdout, new RegExp(`^a +${a.address} +${version} +- +host 1 GiB +1, 3 MiB +0 +[0-9a-f]{12}$`, 'm'));
    assert.match(stdout, /^gpu .* 2 × .*cuda \d/m);
    assert.match(stdout, /! no answer: gone\n +cannot connect[^]*3 nodes, 1 not answering/);
  });

  it('measures every ordered pair, says why a link fell back, and leaves nothing behind', async () => {
    const unplugged = (other) => cable({ problem: (peer) => peer === other && 'no cable to it works' });
    const all = [
      await named('a', { plugins: [unplugged('c')], limits: { memory: '1MiB' } }),
      await named('b', { plugins: [cable()] }),
      await named('c', { plugins: [unplugged('a')] }),
      await named('d', { plugins: [cable({ unavailable: 'libcable is not installed' })] }),
    ];
    cli.writeTargets(all);
    const { links } = await cli.json(['cluster', ...BRIEFLY]);
    assert.equal(new Set(links.map(({ from, to }) => from + to)).size, 12);
    for (const { from, to, path, marks, verified, bytesPerSecond, p50Us, sizes } of links) {
      assert.ok(verified && bytesPerSecond > 0 && p50Us > 0 && sizes.length === 2);
      const why = /d/.test(from + to) ? /on d libcable is not installed/ : /ac|ca/.test(from + to) && /no cable to it/;
      const fallback = marks.find(({ kind }) => kind === 'fallen back');
      assert.equal(path.transport, why ? 'shm' : 'cable');
      if (why) assert.match(fallback.reason, why);
      else assert.equal(fallback, undefined);
    }
    const { shares, memories } = await all[0].status();
    assert.deepEqual([shares.count, memories[0].room], [0, 1 << 20]);
  });

  it('fails a link that delivers wrong bytes', async () => {
    const spoil = (host) => void (host.length === 256 << 10 && (host[9] ^= 1));
    cli.writeTargets([
      await named('a', { plugins: [slowMemory()] }),
      await named('b', { plugins: [slowMemory({ beforeWrite: spoil })] }),
    ]);
    const { code, stdout } = await run(...BRIEFLY, '--memory', 'slow', '--transport', 'tcp');
    assert.equal(code, 1);
    assert.match(stdout, /! failed: a → b\n +the bytes arrived wrong/);
  });

  it('prints no control character of a name', async () => {
    const [a, hostile] = [await named('a'), await hostileNode(nodes.node)];
    const { stdout } = await run(`far://${a.address},${hostile.address}`, ...BRIEFLY);
    assert.match(stdout, /<\/script>\\u\{1b\}\[2J\\u\{202e\}/);
    assert.ok(!stdout.includes('\x1b') && !stdout.includes('\u202e'));
  });

  it('refuses mistakes before it measures', async () => {
    await cli.fails(['cluster'], /no node is known/, { code: 1 });
    await cli.fails(['cluster', '--size', '1MiB'], /only with --bench/, { code: 2 });
    await cli.fails(['cluster', 'far://a,,b'], /not a list/, { code: 2 });
    await cli.fails(['cluster', '--bench', '--html', 'missing/page.html'], /cannot save/, { code: 2 });
  });
});

describe("a cluster's links", () => {
  const names = [...'abcde'];

  function marksOf(rateOf, transportOf = () => 'tcp') {
    const nodes = names.map((name) => ({ name, node: name, status: { machine: name, plugins: [] } }));
    const links = [...schedule(names, (name) => name)].flat().map(([from, to]) => ({
      from,
      to,
      verified: true,
      bytesPerSecond: rateOf(from + to),
      path: { transport: transportOf(from + to), rejected: [] },
    }));
    markLinks(nodes, links);
    return Object.fromEntries(
      links.filter(({ marks }) => marks.length).map(({ from, to, marks }) => [from + to, marks]),
    );
  }

  it('are measured once each, and never two at a time on one machine', () => {
    const machineOf = (name) => (name === 'b' ? 'a' : name);
    const batches = [...schedule(names, machineOf)];
    assert.deepEqual([batches.flat().length, new Set(batches.flat().map(String)).size], [20, 20]);
    assert.ok(batches.length < 20);
    for (const batch of batches) {
      const used = batch.flatMap((pair) => [...new Set(pair.map(machineOf))]);
      assert.equal(new Set(used).size, used.length);
    }
  });

  it('are not marked for noise, or for being of a slower transport', () => {
    const noisy = (pair) => (pair < 'c' ? 7e8 : 1e9);
    assert.deepEqual(marksOf(noisy), {});
    const transportOf = (pair) => (pair.includes('e') ? 'tcp' : 'verbs');
    const rateOf = (pair) => (transportOf(pair) === 'tcp' ? 1e9 : 5e10);
    assert.deepEqual(marksOf(rateOf, transportOf), {});
  });

  it('blame a node for all of its slow links, and a cable for one', () => {
    const kindsOf = (marks) => marks.map(({ kind }) => kind);
    const node = marksOf((pair) => (pair[1] === 'c' ? 1e8 : 1e9));
    assert.deepEqual(Object.keys(node).sort(), ['ac', 'bc', 'dc', 'ec']);
    assert.deepEqual(kindsOf(node.ac), ['slow', 'lopsided']);
    assert.match(node.ac[0].reason, /every link to c does about 100 MB\/s, where tcp links here do 1.00 GB\/s/);
    const pair = marksOf((ends) => (['ab', 'ba'].includes(ends) ? 1e8 : 1e9));
    assert.deepEqual(kindsOf(Object.values(pair).flat()), ['slow', 'slow']);
    assert.match(pair.ba[0].fix, /On b, "farbuf bench far:\/\/a --explain"/);
  });
});
