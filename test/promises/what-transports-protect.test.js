// Tests the claims of docs/security.md that no other test covers, including what farbuf cannot protect against.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { connect as connectTls, createSecureContext, TLSSocket } from 'node:tls';
import { acceptClients } from 'farbuf';
import { native } from '../../dist/core/native/bindings.js';
import { CONTROL, dial, readPreamble, writePreamble } from '../../dist/core/peers/preamble.js';
import { capture, root, which } from '../../scripts/lib/commands.mjs';
import { cudaEnv } from '../plugins/linux-cuda-doca/gpu-peers.js';
import { describeOnStandIns, LOOPED, ONE_CABLE, useMacs } from '../stand-ins/apple/index.js';
import { useCommandLine } from '../support/command-line.js';
import { TYPES } from '../support/frames.js';
import { describeOnLinux } from '../support/linux.js';
import { assertSameBytes, load, pattern, store } from '../support/pattern.js';
import { eventually, KEY, shareOn, useNodes } from '../support/peers.js';
import { useProxies } from '../support/proxy.js';
import { loopback } from '../support/raw-peer.js';
import { useServers } from '../support/servers.js';
import { skipUnless } from '../support/skip.js';
import { slowMemory } from '../support/slow-memory.js';

describe('what transports protect', () => {
  const nodes = useNodes();
  const proxyTo = useProxies();
  const serve = useServers();
  const cli = useCommandLine();

  /** Opens two nodes, `node` and `owner`. `owner` shares the middle third of a 3,000-byte region. */
  async function pair(access) {
    const [node, owner] = await Promise.all([nodes.node(), nodes.node()]);
    const region = await owner.alloc(3000);
    region.bytes().set(pattern(3000));
    return { node, owner, region, share: await owner.share(region.slice(1000, 1000), { name: 'kv', access }) };
  }

  it('has a test for every claim of security.md', () => {
    const page = readFileSync(join(root, 'docs/security.md'), 'utf8');
    const claims = page.split('\n').filter((line) => line.startsWith('| ') && !/^\| (Claim|-)/.test(line));
    assert.ok(claims.length > 0);
    for (const claim of claims) {
      const [, title, file] = /\[([^\]]+)\]\(\.\.\/([^)]+)\) *\|$/.exec(claim) ?? assert.fail(`no test in ${claim}`);
      assert.ok(existsSync(join(root, file)) && readFileSync(join(root, file), 'utf8').includes(title), claim);
    }
  });

  it('refuses a server with a trusted certificate and no key', async function () {
    skipUnless(this, which('openssl'), 'openssl');
    const [key, cert] = ['key.pem', 'cert.pem'].map((name) => join(cli.folder, name));
    const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost'.split(' ');
    capture('openssl', [...request, '-addext', 'subjectAltName=IP:127.0.0.1', '-keyout', key, '-out', cert]);
    const secureContext = createSecureContext({ key: readFileSync(key), cert: readFileSync(cert) });
    let heard = 0;
    const server = await serve(async (socket) => {
      await Promise.all([readPreamble(socket), writePreamble(socket, CONTROL)]);
      new TLSSocket(socket, { isServer: true, secureContext }).on('error', () => {}).on('data', () => heard++);
    });
    const trusting = await nodes.peer({ plugins: [] }, { env: { NODE_EXTRA_CA_CERTS: cert } });
    const listing = trusting.run(({ node }, url) => node.list(url), server.url);
    await assert.rejects(listing, { code: 'DENIED' });
    assert.equal(heard, 0);
  });

  it('refuses a TLS client that offers no key', async () => {
    const [socket] = await dial(loopback(await nodes.node()), new AbortController().signal, CONTROL);
    await assert.rejects(once(connectTls({ socket, rejectUnauthorized: false }), 'secureConnect'));
  });

  it('logs neither the key nor the name of a share that has none', async () => {
    const peer = await nodes.peer({ plugins: [], log: 'debug' }, { stdio: ['ignore', 'inherit', 'pipe', 'ipc'] });
    let log = '';
    peer.child.stderr.on('data', (text) => (log += text));
    const url = await peer.run(async ({ node }) => (await node.share(await node.alloc(10))).url);
    const [node, stranger] = await Promise.all([nodes.node(), nodes.node({ key: 'cd'.repeat(32) })]);
    for (const transport of ['shm', 'tcp', 'tls'])
      await node.copy(await node.lookup(url), await node.alloc(10), { transport });
    await assert.rejects(stranger.lookup(url), { code: 'DENIED' });
    await eventually(() => assert.match(log, /does not have the cluster key/));
    for (const secret of [KEY.slice(0, 16), url.slice(-32)]) assert.ok(!log.includes(secret));
  });

  it('cannot keep someone on the path from changing a tcp copy, but keeps the change inside the share', async () => {
    const { node, owner, region } = await pair('write');
    const proxy = await proxyTo(owner.address);
    const [remote, local] = [await node.lookup(`${proxy.url}/kv`), node.wrap(pattern(10, 2))];
    const write = (options) => node.copy(local, remote.slice(0, 10), { transport: 'tcp', ...options });
    await write();
    const RANGE_OFFSET = 32 + 4 + 8;
    const moveTo = (offset) => {
      const rewrite = (chunk) => (chunk[0] === TYPES.Write && chunk.writeUInt16LE(offset, RANGE_OFFSET), chunk);
      for (const stream of proxy.pairs.slice(2)) stream.tamper = rewrite;
    };
    moveTo(500);
    await write();
    moveTo(991);
    await assert.rejects(write(), { code: 'OUT_OF_RANGE' });
    assertSameBytes(region.bytes(), pattern(3000).fill(pattern(10, 2), 1000, 1010).fill(pattern(10, 2), 1500, 1510));
  });

  it("pads a frame whose source failed with zeros, never with an earlier copy's bytes", async () => {
    let failing = false;
    const memory = slowMemory({ beforeRead: () => assert.ok(!failing) });
    const options = { here: { plugins: [memory] }, memory: 'slow', through: proxyTo };
    const { node, proxy, remote, local } = await nodes.pairHere(1000, options);
    await store(node, local, pattern(1000));
    await node.copy(local, remote, { transport: 'tcp' });
    failing = true;
    await assert.rejects(node.copy(local, remote, { transport: 'tcp' }), { code: 'DEVICE' });
    const wire = Buffer.concat(proxy.pairs.flatMap(({ sent }) => sent));
    assert.equal(wire.indexOf(pattern(16)), wire.lastIndexOf(pattern(16)));
    assert.ok(wire.includes(pattern(1000)) && wire.includes(Buffer.alloc(1000)));
  });

  it('cannot hide the rest of an allocation from a process that maps a share, even after a revoke', async () => {
    const { node, region, share } = await pair('read');
    const mapped = await node.map(share.url);
    await share.revoke();
    const whole = Buffer.from(native().bufferOver(native().addressOf(mapped.bytes()) - 1000n, 3000));
    assertSameBytes(whole, pattern(3000));

    const [fd] = native().fileOf(mapped.place.blocks[0].native.handle);
    if (process.platform === 'linux') assert.ok(writeSync(fd, '\0', 0) && region.bytes()[0] === 0);
  });

  it('keeps stores to the mapping of a read-only share in the process that made them', async () => {
    const { node, region, share } = await pair('read');
    (await node.map(share.url)).bytes().fill(0);
    assertSameBytes(region.bytes(), pattern(3000));
  });

  it('opens the local socket to its own user only', async () => {
    const socket = await acceptClients(await nodes.node(), join(cli.folder, 'node.sock'));
    const { mode } = statSync(socket.path);
    await socket.close();
    assert.equal(mode & 0o777, 0o600);
  });

  describeOnLinux('memory that a peer creates', () => {
    it("holds zeros, and nothing of another peer's", async () => {
      const options = { plugins: ['linux-cuda-doca'], store: cli.folder };
      const peer = await nodes.peer(options, { env: cudaEnv() });
      const [first, second] = [await nodes.node(), await nodes.node()];
      for (const memory of ['host', 'cuda:0', 'cuda-host', 'disk']) {
        const used = await first.create(`${peer.url}/used`, 70_001, { memory });
        await store(first, used, pattern(70_001));
        await used.discard();
        const fresh = await second.create(`${peer.url}/new`, 70_001, { memory });
        assertSameBytes(await load(second, fresh), Buffer.alloc(70_001));
      }
    });
  });
});

describeOnStandIns('an RDMA fabric', () => {
  const macs = useMacs();

  it('is refused under encrypt: true', async () => {
    const start = (port, index) => macs.mac({ env: { FAKE_RDMA_PORTS: port }, options: LOOPED, encrypt: index === 1 });
    const [a, b] = await Promise.all(ONE_CABLE.map(start));
    const write = async ({ node }, url) =>
      node.copy(await node.alloc(10), await node.lookup(url), { transport: 'thunderbolt' });
    await assert.rejects(a.run(write, await shareOn(b, 'kv', 10)), { code: 'NO_PATH', message: /does not encrypt/ });
  });
});
