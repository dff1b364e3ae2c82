// Tests broadcast among eight nodes in network namespaces. Each node stores its copy on disk, where the test checks it.
import assert from 'node:assert/strict';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Network, networkObstacle } from '../../../scripts/lib/network.mjs';
import { assertSameBytes, pattern } from '../../support/pattern.js';

const NODES = ['n1', 'n2', 'n3', 'n4', 'n5', 'n6', 'n7'];
const FILE = pattern(24 << 20);
const obstacle = networkObstacle();

(obstacle ? describe.skip : describe)(`one file to seven machines${obstacle ? ` (${obstacle})` : ''}`, () => {
  let network;

  beforeEach(async () => {
    const settings = { timeouts: { connect: '4s', peer: '4s' } };
    network = new Network(['source', ...NODES], { rate: '80mbit', serving: NODES, settings });
    writeFileSync(join(network.folder, 'file'), FILE);
    for (const name of NODES) mkdirSync(join(network.folder, name));
    await network.serve((name) => ['--store', name]);
  });
  afterEach(() => network.close());

  /** Broadcasts the file, calls `midway` once n4 has a quarter of it, and checks that all but `failing` received it. */
  async function copy({ midway, failing = [] } = {}) {
    const child = network.start('source', ['cp', 'file', 'far://*/copy', '--memory', 'disk', '--json']);
    if (midway) {
      while (network.bytesOf('n4').received < FILE.length / 4 && child.exitCode === null) await sleep(30);
      midway();
    }
    const { code, stdout, stderr } = await child.result;
    assert.equal(code, failing.length > 0 ? 1 : 0, stderr);
    const { nodes } = JSON.parse(stdout);
    assert.deepEqual(
      nodes.filter(({ error }) => error).map(({ node }) => node),
      failing,
    );
    for (const name of NODES) {
      const path = join(network.folder, name, 'copy');
      if (failing.includes(name)) assert.ok(!existsSync(path) && stderr.includes(`${name} was passed over`), stderr);
      else assertSameBytes(readFileSync(path), FILE);
    }
    return Object.fromEntries(nodes.map(({ node, from }) => [node, from]));
  }

  const copiesSentBy = (name) => network.bytesOf(name).sent / FILE.length;

  it('sends one copy from the source, and at most one from any node', async () => {
    await copy();
    assert.ok(copiesSentBy('source') >= 1);
    for (const name of network.names) assert.ok(copiesSentBy(name) < 1.15, `${name} sent ${copiesSentBy(name)}`);
  });

  it('passes over a middle node that is killed, without starting again', async () => {
    const from = await copy({ midway: () => network.kill('n4'), failing: ['n4'] });
    assert.equal(from.n5, 'n3');
    assert.ok(copiesSentBy('source') < 1.15);
    assert.ok(network.bytesOf('n5').received < 1.15 * FILE.length);
  });

  it("finishes on the source's side of a partition, and names the other", async () => {
    await copy({ midway: () => network.partition(['n3', 'n4', 'n6']), failing: ['n3', 'n4', 'n6'] });
    assert.ok(copiesSentBy('source') < 1.15);
  });

  it('goes around a link that is cut on the way', async () => {
    const from = await copy({ midway: () => network.cut('n3', 'n4') });
    assert.notEqual(from.n4, 'n3');
  });

  it('follows an unrouted ring, and the other way round when a node in it dies', async () => {
    const ring = ['source', 'n2', 'n1', 'n4', 'n3', 'n6', 'n5', 'n7'];
    const neighbours = (a, b) => [1, ring.length - 1].includes(Math.abs(ring.indexOf(a) - ring.indexOf(b)));
    for (const a of ring) for (const b of ring) if (a < b && !neighbours(a, b)) network.cut(a, b);
    const from = await copy({ midway: () => network.kill('n1'), failing: ['n1'] });
    for (const name of ['n4', 'n3', 'n6', 'n5']) assert.ok(neighbours(name, from[name]), `${name} from ${from[name]}`);
  });
});
