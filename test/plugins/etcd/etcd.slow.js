import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import etcd3 from 'etcd3';
import { Etcd, installEtcd } from '../../../scripts/lib/etcd.mjs';
import { TokenGate } from '../../stand-ins/etcd/token-gate.js';
import { useCommandLine } from '../../support/command-line.js';
import { useExecutable } from '../../support/executable.js';
import { assertSameBytes, load, pattern, store } from '../../support/pattern.js';
import { eventually, useNodes } from '../../support/peers.js';

describe('the etcd directory', () => {
  const nodes = useNodes();
  const cli = useCommandLine();
  let etcd, admin;

  before(installEtcd);
  beforeEach(async () => {
    etcd = await Etcd.start();
    admin = new etcd3.Etcd3({ hosts: etcd.address });
  });
  afterEach(() => {
    admin.close();
    return etcd.close();
  });

  const client = (options) => nodes.node({ directory: etcd.url, log: 'silent', ...options });
  const serve = (name, options) => client({ serve: true, name, ...options });
  const serveInChild = (name, lease) =>
    nodes.peer({ directory: etcd.url, log: 'silent', serve: true, name, etcd: { lease } });
  const namesAt = async (node) => (await node.members()).map(({ name }) => name);
  const sees = (node, names) => eventually(async () => assert.deepEqual(await namesAt(node), names));

  async function roundTrip(node, name, seed) {
    const draft = await node.create(`far://${name}/x`, 100_000);
    await store(node, draft, pattern(draft.size, seed));
    assertSameBytes(await load(node, draft), pattern(draft.size, seed));
  }

  /** Turns etcd's authentication on, and returns the settings with which a node can log in. */
  async function requireLogin() {
    await (await admin.user('root').create('root')).addRole(await admin.role('root').create());
    const role = await admin.role('farbuf').create();
    await role.grant({ permission: 'Readwrite', range: admin.range({ prefix: '/farbuf/' }) });
    await (await admin.user('node').create('sesame')).addRole(role);
    await admin.auth.authEnable();
    return { etcd: { user: 'node', passwordFile: cli.write('password', 'sesame\n') } };
  }

  it('finds a node by name, and stores nothing of it but its addresses', async () => {
    const spark = await serve('Spark');
    await spark.share(await spark.alloc(10), { name: 'private-name' });
    assert.equal(spark.url, 'far://Spark');
    await roundTrip(await client(), 'spark');
    assert.deepEqual(await admin.getAll().json(), {
      '/farbuf/v1/nodes/spark': { version: 1, addresses: [spark.address] },
    });
    await assert.rejects((await client()).list('far://sprak'), { code: 'NOT_FOUND', message: /directory/ });
  });

  it('sees nodes join, leave and die, and keeps prefixes apart', async () => {
    const watcher = await client();
    await sees(watcher, []);
    await serve('other', { directory: `${etcd.url}/another-cluster` });
    const leaving = await serve('leaving', { etcd: { lease: '10m' } });
    const dying = await serveInChild('dying', '2s');
    await sees(watcher, ['dying', 'leaving']);
    await leaving.close();
    await sees(watcher, ['dying']);
    await dying.kill();
    await sees(watcher, []);
  });

  it('copies, also on new connections, while etcd is down, and enters nodes again when it is back', async () => {
    const [a, , c] = [await serve('a'), await serve('b'), await serve('c')];
    await sees(a, ['a', 'b', 'c']);
    await roundTrip(a, 'b');
    await etcd.kill();
    await roundTrip(a, 'b', 2);
    await roundTrip(a, 'c', 3);

    const [late, stranger] = [await serve('late'), await client()];
    await assert.rejects(stranger.members(), { code: 'UNAVAILABLE', message: /etcd at 127\.0\.0\.1/ });
    await roundTrip(stranger, c.address, 4);

    await etcd.restart({ empty: true });
    for (const node of [a, late, stranger]) await sees(node, ['a', 'b', 'c', 'late']);
    await roundTrip(stranger, 'late', 5);
  });

  it('enters a node again after its lease ran out while it was frozen', async () => {
    const watcher = await client();
    const peer = await serveInChild('a', '1s');
    await sees(watcher, ['a']);
    await peer.freeze();
    await sees(watcher, []);
    peer.thaw();
    await sees(watcher, ['a']);
  });

  it('uses whichever endpoint answers', async () => {
    const gone = await Etcd.start();
    await gone.close();
    const directory = `etcd://${gone.address},${etcd.address},${gone.address}`;
    for (const name of ['a', 'b', 'c']) await serve(name, { directory });
    assert.deepEqual(await namesAt(await client({ directory })), ['a', 'b', 'c']);
  });

  it('leaves a name with the node that has it, and hands it on afterwards', async () => {
    const [first, second, watcher] = [await serve('twin'), await serve('twin'), await client()];
    assert.deepEqual(await watcher.members(), [{ name: 'twin', addresses: [first.address] }]);
    await first.close();
    await eventually(async () =>
      assert.deepEqual(await watcher.members(), [{ name: 'twin', addresses: [second.address] }]),
    );
  });

  it('passes over entries that it cannot read, and addresses at which another node answers', async () => {
    const [a, b] = [await serve('a'), await serve('b')];
    const put = (name, value) => admin.put(`/farbuf/v1/nodes/${name}`).value(JSON.stringify(value));
    await put('newer', { version: 2, addresses: [a.address] });
    await put('bad', { version: 1, addresses: ['not an address'] });
    await put('x,y/z', { version: 1, addresses: [a.address] });
    await put('gone', { version: 1, addresses: [a.address] });
    await put('b', { version: 1, addresses: [a.address, b.address] });
    const node = await client();
    assert.deepEqual(await namesAt(node), ['a', 'b', 'gone']);
    await assert.rejects(node.describe('gone'), { code: 'PEER_LOST', message: /at which a answers/ });
    assert.equal((await node.describe('b')).name, 'b');
  });

  it('logs in, with a role that covers only the prefix, and says when it cannot', async () => {
    const login = await requireLogin();
    const watcher = await client(login);
    await sees(watcher, []);
    await serve('a', login);
    await sees(watcher, ['a']);
    await etcd.restart();
    await serve('b', login);
    await sees(watcher, ['a', 'b']);

    const wrong = { etcd: { user: 'node', passwordFile: cli.write('wrong', 'hunter2') } };
    await assert.rejects(serve('c', wrong), (error) => error.code === 'DENIED' && !error.message.includes('hunter2'));
    await assert.rejects(serve('c'), { code: 'DENIED' });
    await assert.rejects(serve('c', { etcd: { user: 'node', passwordFile: cli.path('none') } }), { code: 'CONFIG' });
  });

  it('logs in again when its token expires, and neither reconnects nor lists again', async () => {
    const login = await requireLogin();
    const gate = await TokenGate.before(etcd.address);
    const count = (name) => gate.passed.filter((it) => it === name).length;
    try {
      const node = await serve('a', { directory: gate.url, etcd: { ...login.etcd, lease: '6s' } });
      for (const logins of [2, 3]) {
        const renewals = count('renewal');
        gate.expireTokens();
        await eventually(() => assert.ok(count('renewal') > renewals));
        assert.deepEqual(['Authenticate', 'Range'].map(count), [logins, 1]);
      }
      gate.expireTokens();
      await node.close();
      assert.deepEqual(['Watch', 'LeaseGrant', 'LeaseRevoke'].map(count), [1, 1, 1]);
    } finally {
      gate.close();
    }
  });

  it('checks certificates both ways', async () => {
    const { path } = cli;
    const certify = (name, ...more) => {
      const fresh = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' ');
      const files = ['-subj', `/CN=${name}`, '-keyout', path(`${name}.key`), '-out', path(`${name}.pem`)];
      execFileSync('openssl', [...fresh, ...files, ...more], { stdio: 'pipe' });
    };
    const signed = ['-CA', path('ca.pem'), '-CAkey', path('ca.key'), '-addext', 'subjectAltName=IP:127.0.0.1'];
    for (const name of ['ca', 'other']) certify(name);
    for (const name of ['etcd', 'node']) certify(name, ...signed);
    await etcd.close();
    etcd = await Etcd.start({ tls: { ca: path('ca.pem'), cert: path('etcd.pem'), key: path('etcd.key') } });

    const files = { caFile: path('ca.pem'), certFile: path('node.pem'), keyFile: path('node.key') };
    await serve('a', { etcd: files });
    await roundTrip(await client({ etcd: files }), 'a');
    for (const lacking of [{ caFile: files.caFile }, { ...files, caFile: path('other.pem') }])
      await assert.rejects((await client({ etcd: lacking })).members(), { code: 'UNAVAILABLE' });
  });

  it('lets commands end by themselves, with etcd up, frozen or down', async () => {
    await serve('a');
    cli.write('file', 'bytes');
    const env = { FARBUF_KEY: 'ab'.repeat(32), FARBUF_DIRECTORY: etcd.url };
    const copied = await cli.run(['cp', 'file', 'far://a/'], { env });
    assert.deepEqual([copied.code, copied.stderr], [0, '']);
    for (const stop of [() => etcd.process.kill('SIGSTOP'), () => etcd.kill()]) {
      await stop();
      const failed = await cli.run(['ls', 'far://a'], { env: { ...env, FARBUF_TIMEOUTS_CONNECT: '1s' } });
      assert.equal(failed.code, 1);
      assert.match(failed.stderr, /etcd at .* cannot be used/);
    }
  });

  describe('in the executable', () => {
    const farbuf = useExecutable();

    it('is written and read, with metrics on', async () => {
      writeFileSync(join(farbuf.folder, '.farbufrc'), `directory: ${etcd.url}`);
      await farbuf.serve('--name', 'spark', '--metrics', '127.0.0.1:0');
      assert.match(await farbuf.run('cluster'), /^spark +127/m);
      await farbuf.run('cp', '.farbufrc', 'far://spark/x');
      assert.equal(await farbuf.run('cp', 'far://spark/x', '-'), `directory: ${etcd.url}`);
    });
  });

  it('has 64 nodes find each other', async () => {
    const names = Array.from({ length: 64 }, (_, index) => `n${index}`);
    const all = await Promise.all(names.map((name) => serve(name, { timeouts: { connect: 60_000 } })));
    for (const node of all) await sees(node, names);
    for (const [index, node] of all.entries()) await roundTrip(node, names[(index + 7) % 64], index + 1);
  });
});
